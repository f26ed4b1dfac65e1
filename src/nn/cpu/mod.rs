//! Our own kernels for inference on a CPU.
//!
//! Each gives a row the same bits whatever shares its batch, and however many threads there are. libtorch's do not, and
//! rounding to 8 bits would turn a difference in the last bit into another text.

pub mod attention;
pub mod int8;
mod lanes;
pub mod rows;
pub mod threads;

use tch::{Device, Kind, Tensor};

/// Whether these kernels can stand in for libtorch's on all of the tensors.
pub fn takes<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> bool {
    tensors.into_iter().all(|x| x.device() == Device::Cpu && x.kind() == Kind::Float && !x.requires_grad())
}

/// A tensor that can be read as slices, one for each row of its last dimension.
pub struct Floats {
    /// Keeps the memory alive.
    _tensor: Tensor,
    start: *const f32,
    rows: usize,
    width: usize,
    stride: usize,
}

// SAFETY: other threads only read the floats.
unsafe impl Sync for Floats {}

impl Floats {
    /// Copies only a tensor that is not float32 on the CPU, or whose rows are not whole and evenly spaced.
    pub fn new(tensor: &Tensor) -> Self {
        let is_float = tensor.device() == Device::Cpu && tensor.kind() == Kind::Float;
        let tensor = if is_float { tensor.shallow_clone() } else { tensor.to_device(Device::Cpu).to_kind(Kind::Float) };
        let shape = tensor.size();
        let (&width, outer) = shape.split_last().unwrap_or((&1, &[]));
        let (tensor, stride) = match *tensor.stride() {
            [stride, 1] => (tensor, stride),
            _ => (tensor.contiguous(), width),
        };
        let [rows, width, stride] = [outer.iter().product(), width, stride].map(|count| count as usize);
        let start = if rows * width == 0 { std::ptr::dangling() } else { tensor.data_ptr().cast_const().cast() };
        Self { _tensor: tensor, start, rows, width, stride: if width == 0 { 0 } else { stride } }
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[f32] {
        assert!(row < self.rows);
        // SAFETY: the row lies in the tensor, which lives as long as the slice.
        unsafe { std::slice::from_raw_parts(self.start.add(row * self.stride), self.width) }
    }
}

/// A buffer whose parts are written by different threads.
struct Disjoint<T>(*mut T);

// SAFETY: each user gives its tasks parts that do not overlap.
unsafe impl<T: Send> Sync for Disjoint<T> {}

impl<T> Disjoint<T> {
    /// # Safety
    /// The part must lie in the buffer, and no other task may use it.
    #[expect(clippy::mut_from_ref)]
    unsafe fn part(&self, start: usize, length: usize) -> &mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.0.add(start), length) }
    }
}

/// Asks for the cache lines of `count` floats. They are never read, so they may be anywhere.
#[inline(always)]
fn prefetch(start: *const f32, count: usize) {
    #[cfg(target_arch = "x86_64")]
    for at in (0..count).step_by(16) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 CPU has the instruction.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(at).cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = (start, count);
}

/// An unfilled `[rows, width]` tensor, and its memory.
fn output(rows: usize, width: usize) -> (Tensor, Disjoint<f32>) {
    let tensor = Tensor::empty([rows as i64, width as i64], (Kind::Float, Device::Cpu));
    let memory = Disjoint(tensor.data_ptr().cast());
    (tensor, memory)
}
