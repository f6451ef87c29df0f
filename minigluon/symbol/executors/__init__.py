"""Running a graph on the arrays that it is bound to."""
