//! The web console.

mod browser;
mod every_route;
mod pages;
mod sign_in;
