//! Every fast kernel that can run here, on 1, 2 and 3 threads, against the plain one.

mod arithmetic;
mod bounds;
mod chain;
mod conv;
mod support;
mod winograd;
