"""Memory, compilers and library calls, for each kind of device."""
