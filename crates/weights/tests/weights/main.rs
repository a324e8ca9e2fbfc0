mod adapter;
mod checkpoint;
mod config;
mod files;
mod nf4;
mod peers;
mod support;
