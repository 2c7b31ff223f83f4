//! Scenarios with virtual machines. They keep the cores busy, so they run apart from those that are on a clock.

mod matrix;
mod pxe;
mod pxe6;
