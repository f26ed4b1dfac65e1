//! `paraphrased download`.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};

use super::options::ModelArgs;
use crate::{llm::embedded::DEFAULT_MODEL, nn::hub::ModelId};

#[derive(clap::Args)]
pub struct Args {
    /// Further models from the hub, such as those that `train` and `eval` use
    #[arg(value_name = "HUB_NAME")]
    others: Vec<String>,
    /// Also copy each model to DIR/NAME in half precision, to carry to another machine
    #[arg(long, env = "PARAPHRASED_COPY_TO", value_name = "DIR")]
    copy_to: Option<PathBuf>,
    /// Also the model of /llm-paraphrase: this one, or without a name the default
    #[arg(long, env = "PARAPHRASED_LLM_MODEL", value_name = "MODEL", num_args = 0..=1, default_missing_value = DEFAULT_MODEL)]
    llm_model: Option<String>,
    #[command(flatten)]
    models: ModelArgs,
}

pub fn run(args: &Args) -> Result<()> {
    let bases = args.models.open()?.into_iter().map(|checkpoint| checkpoint.config.base);
    let others = args.others.iter().map(|name| ModelId::new(name));
    for id in bases.chain([args.models.meaning_model()]).chain(others) {
        let files = id.fetch()?;
        println!("{} is in {}", id.model, files.folder().display());
        if let Some(folder) = &args.copy_to {
            ensure!(
                !PathBuf::from(&id.model).is_dir(),
                "--copy-to copies models from the hub, and {} is a folder",
                id.model
            );
            let copy = folder.join(&id.model);
            files.copy_halved(&copy).with_context(|| format!("cannot write {}", copy.display()))?;
        }
    }
    if let Some(name) = &args.llm_model {
        println!("{name} is in {}", ModelId::new(name).fetch_generator(Arc::new(drop))?.model.folder().display());
    }
    Ok(())
}
