"""MXNet's symbol files, read and written."""
