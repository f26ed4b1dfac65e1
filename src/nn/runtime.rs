//! Where tensors live, and how a thread is prepared to compute with them.

use std::{fmt, str::FromStr};

use anyhow::{Result, ensure};
use tch::{Cuda, Device, Kind, Tensor};

pub use super::cpu::{int8::take_tally, threads::release_threads};

/// The value of `--device`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            other => {
                let index = other.strip_prefix("cuda:").and_then(|index| index.parse().ok());
                index.map(Self::Cuda).ok_or("expected auto, cpu, cuda or cuda:N")
            }
        }
    }
}

/// A device that exists, and how to compute on it.
#[derive(Clone, Copy, Debug)]
pub struct Runtime {
    pub device: Device,
    pub threads: usize,
    /// What the weights of the diffusion route and of the meaning model are held in.
    pub precision: Kind,
}

impl Runtime {
    /// Without `threads`, takes libtorch's count of physical cores, within the process's CPU quota.
    pub fn new(choice: DeviceChoice, threads: Option<usize>) -> Result<Self> {
        let device = match choice {
            DeviceChoice::Cpu => Device::Cpu,
            DeviceChoice::Auto => Device::cuda_if_available(),
            DeviceChoice::Cuda(index) => {
                let found = Cuda::device_count() as usize;
                ensure!(
                    found > 0,
                    "--device cuda needs an NVIDIA GPU and a CUDA build of libtorch, but no GPU was found; use --device cpu"
                );
                ensure!(index < found, "there is no cuda:{index}; the GPUs here are numbered 0 to {}", found - 1);
                Device::Cuda(index)
            }
        };
        let quota = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = threads.unwrap_or_else(|| quota.min(tch::get_num_threads().max(1) as usize));
        Ok(Self { device, threads, precision: Kind::Float })
    }

    pub fn precision_name(&self) -> &'static str {
        match self.precision {
            Kind::Int8 => "int8",
            Kind::BFloat16 => "bf16",
            _ => "f32",
        }
    }

    /// Enough tokens to keep the device busy, and few enough that a batch stays short.
    pub fn batch_tokens(&self) -> usize {
        if self.device.is_cuda() { 16_384 } else { 1024 }
    }

    /// Applies the settings, which libtorch keeps for each thread, to the calling one.
    pub fn enter(&self) {
        flush_denormals();
        tch::set_num_threads(self.threads as i32);
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.device {
            Device::Cuda(index) => write!(f, "cuda:{index}"),
            _ => f.write_str("cpu"),
        }
    }
}

/// The narrowest type in which the device runs frozen linear layers.
pub fn fastest_kind(device: Device) -> Kind {
    if device.is_cuda() { Kind::BFloat16 } else { Kind::Int8 }
}

/// Fails if the device cannot do a trivial sum, as a GPU cannot after an error that poisons its context.
pub fn probe(device: Device) -> Result<()> {
    let sum = Tensor::f_ones([2], (Kind::Float, device))?.f_sum(Kind::Float)?.f_double_value(&[])?;
    ensure!(sum == 2.0, "one and one made {sum}");
    Ok(())
}

/// Waits for queued GPU work, so that a clock read next measures it.
pub fn synchronize(device: Device) {
    if let Device::Cuda(index) = device {
        Cuda::synchronize(index as i64);
    }
}

/// Sharp softmaxes yield subnormal floats, on which x86 matrix products crawl.
/// Threads that libtorch starts from this one inherit the mode.
fn flush_denormals() {
    #[cfg(target_arch = "x86_64")]
    {
        const DEFAULT_WITH_FTZ_AND_DAZ: u32 = 0x1f80 | 0x8040;
        // SAFETY: loads a valid MXCSR value, as `torch.set_flush_denormal` does. No code on a
        // compute thread depends on subnormal values.
        unsafe { std::arch::asm!("ldmxcsr [{}]", in(reg) &DEFAULT_WITH_FTZ_AND_DAZ, options(nostack, readonly)) };
    }
}
