use anyhow::Result;
use clap_complete::Shell;

use crate::args::Args;
use crate::view::terminal;

pub fn main(shell: Shell) -> Result<()> {
    // Given stdout, the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::definition(), "tune", &mut script);
    terminal::print(String::from_utf8(script)?)
}
