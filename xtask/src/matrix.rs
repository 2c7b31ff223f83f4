//! The version matrix: the tests in the modules named `matrix`, with one line for each.

use anyhow::{Result, ensure};

use crate::cargo;

pub fn run() -> Result<()> {
    let output = cargo::tests(&["--test", "scenarios", "--test", "guests"])?
        .args(["matrix::", "--color", "never"])
        .output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    if !output.status.success() {
        eprintln!("{report}{}", String::from_utf8_lossy(&output.stderr));
    }
    let cells = report.lines().filter_map(|line| line.strip_prefix("test matrix::"));
    let mut cells: Vec<_> = cells.filter_map(|line| line.split_once(" ... ")).collect();
    cells.sort();
    cells.iter().for_each(|(cell, result)| println!("{cell:24}{result}"));
    ensure!(output.status.success() && !cells.is_empty(), "the matrix failed");
    Ok(())
}
