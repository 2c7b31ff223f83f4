//! The product end to end, in the lab. One binary holds all scenarios, so that they wait side by side.

mod kea_alone;
