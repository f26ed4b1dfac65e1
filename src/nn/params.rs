//! Hands a network its tensors by name: loaded for serving, or loaded or created for training.

use std::{cell::RefCell, collections::BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use tch::{Device, Kind, Tensor};

use super::tensor_file::{TensorFile, Tensors};

/// The first value of a parameter that training does not find in its store.
pub enum Init<'a> {
    Constant(f64),
    /// Normal, with this deviation.
    Normal(f64),
    /// Uniform, within this bound either way.
    Uniform(f64),
    Copy(&'a Tensor),
}

enum Source {
    /// The shards of one model.
    Files(Vec<TensorFile>),
    Memory(Tensors),
}

/// The tensors behind one network.
pub struct Store {
    source: Source,
    device: Device,
    matmul_kind: Kind,
    /// The parameters handed out so far, when training.
    trained: Option<RefCell<Tensors>>,
    used: RefCell<BTreeSet<String>>,
}

impl Store {
    pub fn from_files(files: Vec<TensorFile>, device: Device) -> Self {
        Self::new(Source::Files(files), device)
    }

    pub fn from_tensors(tensors: Tensors, device: Device) -> Self {
        Self::new(Source::Memory(tensors), device)
    }

    fn new(source: Source, device: Device) -> Self {
        Self { source, device, matmul_kind: Kind::Float, trained: None, used: RefCell::default() }
    }

    /// Makes parameters track gradients, and creates those that are missing.
    pub fn trainable(self) -> Self {
        Self { trained: Some(RefCell::default()), ..self }
    }

    /// Runs linear layers in `kind`. Everything between them stays in float32.
    pub fn with_matmul_kind(self, matmul_kind: Kind) -> Self {
        Self { matmul_kind, ..self }
    }

    pub fn root(&self) -> Params<'_> {
        Params { store: self, prefix: String::new(), matmul_kind: self.matmul_kind }
    }

    /// The parameters that training updates. They share memory with the network's.
    pub fn parameters(&self) -> Tensors {
        self.trained.as_ref().map_or_else(Tensors::new, |trained| share(&trained.borrow()))
    }

    /// What a checkpoint must hold: the tensors that the network asked for, at their present values.
    pub fn snapshot(&self) -> Result<Tensors> {
        let parameters = self.parameters();
        let current = |name: &String| parameters.get(name).map_or_else(|| self.read(name), |p| Ok(p.detach()));
        self.used.borrow().iter().map(|name| Ok((name.clone(), current(name)?))).collect()
    }

    /// Fails on a tensor that the network did not ask for: the sign of a config made for other weights.
    pub fn ensure_all_used(&self) -> Result<()> {
        if let Source::Memory(tensors) = &self.source
            && let Some(name) = tensors.keys().find(|name| !self.used.borrow().contains(*name))
        {
            bail!("tensor {name} has no place in the configured model");
        }
        Ok(())
    }

    fn contains(&self, name: &str) -> bool {
        match &self.source {
            Source::Files(files) => files.iter().any(|file| file.contains(name)),
            Source::Memory(tensors) => tensors.contains_key(name),
        }
    }

    fn read(&self, name: &str) -> Result<Tensor> {
        let tensor = match &self.source {
            Source::Files(files) => {
                files.iter().find(|file| file.contains(name)).map(|file| file.read(name)).transpose()?
            }
            Source::Memory(tensors) => tensors.get(name).map(Tensor::shallow_clone),
        };
        tensor.with_context(|| format!("tensor {name} is missing"))
    }
}

/// A second map over the same memory.
pub fn share(tensors: &Tensors) -> Tensors {
    tensors.iter().map(|(name, tensor)| (name.clone(), tensor.shallow_clone())).collect()
}

/// A view of a [`Store`] under a dotted prefix.
#[derive(Clone)]
pub struct Params<'a> {
    store: &'a Store,
    prefix: String,
    matmul_kind: Kind,
}

impl Params<'_> {
    pub fn at(&self, name: impl std::fmt::Display) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..*self }
    }

    /// For small layers that gain nothing from 8 bits.
    pub fn unquantized(&self) -> Self {
        Self {
            matmul_kind: if self.matmul_kind == Kind::Int8 { Kind::Float } else { self.matmul_kind },
            ..self.clone()
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.store.contains(&format!("{}{name}", self.prefix))
    }

    pub fn device(&self) -> Device {
        self.store.device
    }

    pub fn matmul_kind(&self) -> Kind {
        self.matmul_kind
    }

    /// For products that 16 bits would not speed up enough to be worth their conversions.
    pub fn int8_or_float(&self) -> Kind {
        if self.matmul_kind == Kind::Int8 { Kind::Int8 } else { Kind::Float }
    }

    pub fn is_trainable(&self) -> bool {
        self.store.trained.is_some()
    }

    /// A tensor that must exist and is never trained. Floats arrive as float32.
    pub fn get(&self, name: &str, shape: &[i64]) -> Result<Tensor> {
        let name = format!("{}{name}", self.prefix);
        let tensor = self.store.read(&name)?;
        ensure!(
            tensor.size() == shape,
            "tensor {name} has shape {:?} where the config implies {shape:?}",
            tensor.size()
        );
        self.store.used.borrow_mut().insert(name);
        let tensor = tensor.f_to_device(self.device())?;
        Ok(if tensor.is_floating_point() { tensor.to_kind(Kind::Float) } else { tensor })
    }

    /// A parameter: as [`Self::get`], unless the store is trainable.
    pub fn param(&self, name: &str, shape: &[i64], init: Init) -> Result<Tensor> {
        let Some(trained) = &self.store.trained else { return self.get(name, shape) };
        let options = (Kind::Float, self.device());
        let value = match init {
            _ if self.contains(name) => self.get(name, shape)?.copy(),
            Init::Constant(value) => Tensor::full(shape, value, options),
            Init::Normal(deviation) => Tensor::randn(shape, options) * deviation,
            Init::Uniform(bound) => (Tensor::rand(shape, options) * 2 - 1) * bound,
            Init::Copy(tensor) => tensor.to_device(self.device()).copy(),
        };
        let (name, value) = (format!("{}{name}", self.prefix), value.set_requires_grad(true));
        self.store.used.borrow_mut().insert(name.clone());
        trained.borrow_mut().insert(name, value.shallow_clone());
        Ok(value)
    }
}
