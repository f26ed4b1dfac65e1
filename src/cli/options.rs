//! Flags that several subcommands share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{ValueEnum, builder::RangedU64ValueParser};
use encoding_rs::Encoding;
use tch::Kind;

use crate::{
    corpus::{Columns, Corpus, Format, Reading},
    diffusion::{checkpoint::Checkpoint, controller_file::ControllerFile},
    nn::{
        hub::ModelId,
        runtime::{DeviceChoice, Runtime, fastest_kind},
    },
    pipeline::MEANING_MODEL,
};

pub fn at_least_one<T: TryFrom<u64>>() -> RangedU64ValueParser<T> {
    RangedU64ValueParser::new().range(1..=u64::from(u32::MAX))
}

#[derive(clap::Args)]
pub struct RuntimeArgs {
    /// Where to compute: auto, cpu, cuda or cuda:N
    #[arg(long, env = "PARAPHRASED_DEVICE", default_value = "auto")]
    device: DeviceChoice,
    /// CPU threads for the models [default: the physical cores]
    #[arg(long, env = "PARAPHRASED_THREADS", value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024))]
    threads: Option<usize>,
}

impl RuntimeArgs {
    pub fn resolve(&self) -> Result<Runtime> {
        Runtime::new(self.device, self.threads)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Precision {
    /// int8 on a CPU, bf16 on a GPU
    Auto,
    Bf16,
    F32,
}

impl Precision {
    pub fn kind(self, runtime: Runtime) -> Kind {
        match self {
            Self::Auto => fastest_kind(runtime.device),
            Self::Bf16 => Kind::BFloat16,
            Self::F32 => Kind::Float,
        }
    }
}

/// Where and how to run trained models.
#[derive(clap::Args)]
pub struct InferenceArgs {
    #[command(flatten)]
    runtime: RuntimeArgs,
    /// What the checkpoints' and the meaning model's weights are held in [default: int8 on a CPU, f32 on a GPU]
    #[arg(long, env = "PARAPHRASED_PRECISION")]
    precision: Option<Precision>,
}

impl InferenceArgs {
    pub fn resolve(&self) -> Result<Runtime> {
        let runtime = self.runtime.resolve()?;
        // In bf16, a seed's text would often depend on its batch.
        let usual = if runtime.device.is_cuda() { Precision::F32 } else { Precision::Auto };
        Ok(Runtime { precision: self.precision.unwrap_or(usual).kind(runtime), ..runtime })
    }
}

#[derive(clap::Args)]
pub struct ModelArgs {
    /// A checkpoint folder. Repeat it, or use commas, for several; the first is the default [default: the built-in one]
    #[arg(long, env = "PARAPHRASED_MODEL", value_name = "[NAME=]DIR", value_delimiter = ',')]
    model: Vec<String>,
    /// A folder or hub name that holds a copy of the checkpoints' BART
    #[arg(long, env = "PARAPHRASED_BASE_MODEL", value_name = "DIR")]
    base_model: Option<String>,
    /// A further controller's folder, for each model that it was trained on. Repeat it, or use commas, for several
    #[arg(long, env = "PARAPHRASED_CONTROLLER", value_name = "[NAME=]DIR", value_delimiter = ',')]
    controller: Vec<String>,
    /// The entailment model behind `meaning`: a RoBERTa or BART classifier, by hub name or folder
    #[arg(long, env = "PARAPHRASED_MEANING_MODEL", value_name = "MODEL", default_value = MEANING_MODEL)]
    meaning_model: String,
}

/// `[NAME=]PATH`.
pub fn name_and_path(spec: &str) -> (Option<&str>, &Path) {
    let named = spec.split_once('=').filter(|(name, _)| !name.is_empty() && !name.contains('/'));
    (named.map(|(name, _)| name), Path::new(named.map_or(spec, |(_, folder)| folder)))
}

impl ModelArgs {
    /// The checkpoints, each under the name that requests use.
    pub fn open(&self) -> Result<Vec<Checkpoint>> {
        let mut checkpoints: Vec<Checkpoint> = Vec::new();
        for spec in &self.model {
            let (name, folder) = name_and_path(spec);
            let mut checkpoint = Checkpoint::open(folder)?;
            if let Some(name) = name {
                checkpoint.config.name = name.into();
            }
            let name = &checkpoint.config.name;
            ensure!(
                checkpoints.iter().all(|other| other.config.name != *name),
                "two models are named {name}; tell them apart with --model NAME=DIR"
            );
            checkpoints.push(checkpoint);
        }
        if checkpoints.is_empty() {
            checkpoints.push(Checkpoint::bundled()?);
        }
        if let Some(base) = &self.base_model {
            checkpoints.iter_mut().for_each(|checkpoint| checkpoint.config.base = ModelId::new(base));
        }
        for (name, folder) in self.controller.iter().map(|spec| name_and_path(spec)) {
            let mut controller = ControllerFile::open(folder)?;
            controller.config.name = name.map_or(controller.config.name, String::from);
            let fits = |checkpoint: &Checkpoint| checkpoint.denoiser_hash == controller.denoiser;
            // With no model that fits, the first explains why it does not.
            let is_stray = !checkpoints.iter().any(fits);
            for checkpoint in checkpoints.iter_mut().filter(|checkpoint| is_stray || fits(checkpoint)) {
                checkpoint.attach(controller.clone()).with_context(|| format!("cannot use {}", folder.display()))?;
            }
        }
        Ok(checkpoints)
    }

    pub fn meaning_model(&self) -> ModelId {
        ModelId::new(&self.meaning_model)
    }
}

#[derive(clap::Args)]
pub struct ReadingArgs {
    /// The files' format [default: by their names]
    #[arg(long, env = "PARAPHRASED_FORMAT", ignore_case = true)]
    format: Option<Format>,
    /// The files' encoding, such as windows-1252 [default: UTF-8, or UTF-16 by a byte-order mark]
    #[arg(long, env = "PARAPHRASED_ENCODING", value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Warn about bad rows and go on without them
    #[arg(long, env = "PARAPHRASED_SKIP_BAD_ROWS")]
    skip_bad_rows: bool,
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("expected a name such as windows-1252, utf-16le or macintosh")
}

impl ReadingArgs {
    pub fn reading(&self) -> Reading {
        Reading { format: self.format, encoding: self.encoding, skip_bad_rows: self.skip_bad_rows }
    }
}

#[derive(clap::Args)]
pub struct CorpusArgs {
    /// The two columns' names, or their numbers in a file without a header [default: source,target or the like]
    #[arg(long, env = "PARAPHRASED_COLUMNS", value_name = "A,B")]
    columns: Option<Columns<2>>,
    #[command(flatten)]
    reading: ReadingArgs,
}

impl CorpusArgs {
    pub fn corpus(&self, files: Vec<PathBuf>) -> Corpus {
        Corpus { files, columns: self.columns.clone().unwrap_or_default(), reading: self.reading.reading() }
    }
}
