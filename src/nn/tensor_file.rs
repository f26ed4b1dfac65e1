//! Reads and writes safetensors files.

use std::{
    borrow::Cow,
    cell::RefCell,
    collections::BTreeMap,
    fs::{File, Permissions},
    io::{Cursor, Read, Seek, SeekFrom},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use safetensors::{
    Dtype,
    tensor::{Metadata, View},
};
use tch::{Device, Kind, Tensor};

/// Tensors by name.
pub type Tensors = BTreeMap<String, Tensor>;

const KINDS: [(Dtype, Kind); 5] = [
    (Dtype::F32, Kind::Float),
    (Dtype::F16, Kind::Half),
    (Dtype::BF16, Kind::BFloat16),
    (Dtype::I64, Kind::Int64),
    (Dtype::I8, Kind::Int8),
];

/// A safetensors file, read one tensor at a time so that loading never holds a model twice.
pub struct TensorFile<R = File> {
    reader: RefCell<R>,
    header: Metadata,
    data_start: u64,
}

impl TensorFile {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        Self::new(file).with_context(|| format!("{} is damaged", path.display()))
    }
}

impl<R: Read + Seek> TensorFile<R> {
    fn new(mut reader: R) -> Result<Self> {
        let size = reader.seek(SeekFrom::End(0))?;
        reader.rewind()?;
        let mut prefix = [0; 8];
        reader.read_exact(&mut prefix).context("it is too short to be a safetensors file")?;
        let header_size = u64::from_le_bytes(prefix);
        ensure!(header_size <= size - 8, "it is not a safetensors file");
        let mut header = vec![0; header_size as usize];
        reader.read_exact(&mut header)?;
        let header: Metadata = serde_json::from_slice(&header).context("its header is not valid")?;
        let data_start = 8 + header_size;
        let expected = data_start.saturating_add(header.data_len() as u64);
        ensure!(size == expected, "it has {size} bytes where its header promises {expected}");
        Ok(Self { reader: RefCell::new(reader), header, data_start })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.header.info(name).is_some()
    }

    /// The tensor as stored, on the CPU.
    pub fn read(&self, name: &str) -> Result<Tensor> {
        let info = self.header.info(name).with_context(|| format!("tensor {name} is missing"))?;
        let Some(&(_, kind)) = KINDS.iter().find(|(dtype, _)| *dtype == info.dtype) else {
            bail!("tensor {name} has the unsupported type {:?}", info.dtype);
        };
        let (start, end) = info.data_offsets;
        let mut bytes = vec![0; end - start];
        let mut reader = self.reader.borrow_mut();
        reader.seek(SeekFrom::Start(self.data_start + start as u64))?;
        reader.read_exact(&mut bytes)?;
        let shape: Vec<i64> = info.shape.iter().map(|&size| size as i64).collect();
        Ok(Tensor::f_from_data_size(&bytes, &shape, kind)?)
    }

    pub fn read_all(&self) -> Result<Tensors> {
        self.header.offset_keys().into_iter().map(|name| self.read(&name).map(|tensor| (name, tensor))).collect()
    }
}

pub fn from_bytes(bytes: &[u8]) -> Result<Tensors> {
    TensorFile::new(Cursor::new(bytes))?.read_all()
}

/// Writes the file one tensor at a time, and flushes it to the disk.
pub fn write(path: &Path, tensors: &Tensors) -> Result<()> {
    let views = tensors.iter().map(|(name, tensor)| {
        let (dtype, _) = *KINDS.iter().find(|(_, kind)| *kind == tensor.kind()).context("unsupported tensor type")?;
        Ok((name, Stored { tensor, dtype, shape: tensor.size().iter().map(|&size| size as usize).collect() }))
    });
    safetensors::serialize_to_file(views.collect::<Result<Vec<_>>>()?, None, path)?;
    let file = File::open(path)?;
    // The crate makes the file private to its owner, but another account may serve it.
    file.set_permissions(Permissions::from_mode(0o644))?;
    Ok(file.sync_all()?)
}

struct Stored<'a> {
    tensor: &'a Tensor,
    dtype: Dtype,
    shape: Vec<usize>,
}

impl View for Stored<'_> {
    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        raw_bytes(self.tensor).into()
    }

    fn data_len(&self) -> usize {
        self.tensor.numel() * self.tensor.kind().elt_size_in_bytes()
    }
}

/// The tensor's elements in row-major order.
pub fn raw_bytes(tensor: &Tensor) -> Vec<u8> {
    let mut bytes = vec![0; tensor.numel() * tensor.kind().elt_size_in_bytes()];
    tensor.detach().to_device(Device::Cpu).contiguous().copy_data_u8(&mut bytes, tensor.numel());
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sample() -> Tensors {
        let values = Tensor::from_slice(&[1.5f32, -2.0, 0.25, 8.0]).view([2, 2]);
        Tensors::from([("half".into(), values.to_kind(Kind::Half)), ("transposed".into(), values.tr())])
    }

    fn sample_bytes() -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("sample.safetensors");
        write(&path, &sample()).unwrap();
        std::fs::read(path).unwrap()
    }

    #[test]
    fn tensors_survive_a_round_trip() {
        assert_eq!(from_bytes(&sample_bytes()).unwrap(), sample());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_cut_file_is_refused_and_a_changed_one_never_panics(at: prop::sample::Index, byte: u8) {
            let mut bytes = sample_bytes();
            let at = at.index(bytes.len());
            prop_assert!(from_bytes(&bytes[..at]).is_err());
            bytes[at] = byte;
            let _ = from_bytes(&bytes);
        }
    }
}
