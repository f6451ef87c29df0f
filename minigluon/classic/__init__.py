"""MXNet's interfaces that new work does not need. Each loads on first use."""
