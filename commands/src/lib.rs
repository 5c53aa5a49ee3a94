//! Use cases, reactors and the server's end of the bus.
