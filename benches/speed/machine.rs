//! The machine's own limits, from loops that do nothing else.

use std::{hint::black_box, time::Instant};

/// The best of five tries of `work`, on all threads at once, in its units a second.
fn rate(threads: usize, work: impl Fn(usize) -> usize + Sync) -> f64 {
    let once = |_| {
        let (started, work) = (Instant::now(), &work);
        let done: usize = std::thread::scope(|scope| {
            let running: Vec<_> = (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
            running.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        done as f64 / started.elapsed().as_secs_f64()
    };
    (0..5).map(once).fold(0.0, f64::max)
}

/// Reads buffers far larger than any cache, four places of each at a time.
pub fn bytes_a_second(threads: usize) -> f64 {
    const LINES: usize = 1 << 21;
    let buffers = vec![vec![[1u64; 8]; 4 * LINES]; threads];
    rate(threads, |thread| {
        let buffer = black_box(&buffers[thread]);
        black_box((0..LINES).map(|at| (0..4).map(|part| buffer[part * LINES + at][0]).sum::<u64>()).sum::<u64>());
        size_of_val(buffer.as_slice())
    })
}

/// 8-bit multiply-adds on registers alone. `None` on a CPU for which the server has no vector kernel.
pub fn products_a_second(threads: usize) -> Option<f64> {
    #[cfg(target_arch = "x86_64")]
    {
        const TURNS: usize = 20_000_000;
        /// Repeats the instructions with each of twelve registers as `\sum`.
        macro_rules! spin {
            ($($instruction:literal),+) => {
                // SAFETY: the CPU has the instructions, which touch only registers that a call may change.
                unsafe {
                    std::arch::asm!(
                        "2:", ".irp sum,0,1,2,3,4,5,6,7,8,9,10,11", $($instruction,)+ ".endr", "dec rcx", "jnz 2b", "vzeroupper",
                        inout("rcx") TURNS => _, clobber_abi("C"), options(nomem, nostack),
                    )
                }
            };
        }
        if is_x86_feature_detected!("avx512vnni") {
            return Some(rate(threads, |_| {
                spin!(r"vpdpbusd zmm\sum, zmm14, zmm15");
                TURNS * 12 * 64
            }));
        }
        if is_x86_feature_detected!("avx512bw") {
            return Some(rate(threads, |_| {
                spin!(
                    "vpmaddubsw zmm12, zmm14, zmm15",
                    "vpmaddwd zmm12, zmm12, zmm13",
                    r"vpaddd zmm\sum, zmm\sum, zmm12"
                );
                TURNS * 12 * 64
            }));
        }
        if is_x86_feature_detected!("avx2") {
            return Some(rate(threads, |_| {
                spin!(
                    "vpmaddubsw ymm12, ymm14, ymm15",
                    "vpmaddwd ymm12, ymm12, ymm13",
                    r"vpaddd ymm\sum, ymm\sum, ymm12"
                );
                TURNS * 12 * 32
            }));
        }
    }
    None
}
