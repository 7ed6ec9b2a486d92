"""Tools for compiled code: the compiler's settings, function tables and random numbers."""
