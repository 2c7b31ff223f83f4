//! Builds the images that the lab's cluster runs, and starts it.

use anyhow::Result;

use crate::{
    cargo::{self, Profile},
    image, setup,
};

pub fn run(args: &[String]) -> Result<()> {
    let product = image::build()?;
    // Each pod needs a process that holds its namespaces, and the lab has no registry to pull one from.
    let busybox = setup::tools_dir().join("bin/busybox");
    let pause =
        image::pack(&cargo::target_dir().join("pause"), &busybox, "busybox", &["sleep", "inf"])?;

    let images = [format!("--image={}", product.display()), format!("--pause={}", pause.display())];
    cargo::run_lab_program("cluster", Profile::Debug, &[&images, args].concat())
}
