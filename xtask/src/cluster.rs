//! Builds the images that the lab's cluster runs, and starts it.

use anyhow::Result;

use crate::{
    cargo::{self, Profile},
    image, setup,
};

#[derive(clap::Args)]
pub struct Args {
    /// Take renewing clients through a rolling update and four kinds of failure
    #[arg(long)]
    test: bool,
    /// Leave the cluster up at the end, and open a shell with kubectl
    #[arg(long)]
    keep: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let product = image::build()?;
    // Each pod needs a process that holds its namespaces, and the lab has no registry to pull one from.
    let busybox = setup::tools_dir().join("bin/busybox");
    let pause =
        image::pack(&cargo::target_dir().join("pause"), &busybox, "busybox", &["sleep", "inf"])?;

    let mut words =
        vec![format!("--image={}", product.display()), format!("--pause={}", pause.display())];
    words.extend(args.test.then(|| "--test".into()));
    words.extend(args.keep.then(|| "--keep".into()));
    cargo::run_lab_program("cluster", Profile::Debug, &words)
}
