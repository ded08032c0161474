"""Orders the operations. The daemon and the command line run this same code, and it never prints."""
