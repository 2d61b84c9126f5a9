//! A replicated message log: the server and its command line.
