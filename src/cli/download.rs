//! `paraphrased download`.

use anyhow::Result;

use super::options::ModelArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    models: ModelArgs,
}

pub fn run(args: &Args) -> Result<()> {
    for checkpoint in args.models.open()? {
        let base = &checkpoint.config.base;
        let files = base.fetch()?;
        println!("{} is in {}", base.model, files.weights.parent().unwrap_or(&files.weights).display());
    }
    Ok(())
}
