//! Scenarios that drive the real `rivetd` binary.
