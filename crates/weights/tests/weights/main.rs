mod adapter;
mod checkpoint;
mod config;
mod nf4;
mod peers;
mod support;
