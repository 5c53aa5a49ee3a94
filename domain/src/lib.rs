//! Ids, events, deciders and the messages between server and worker.
