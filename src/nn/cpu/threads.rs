//! Runs our own loops on libtorch's threads. A second pool would fight those for the cores, since they spin while idle.

use std::{
    ffi::{c_int, c_uint, c_void},
    sync::{
        LazyLock,
        atomic::{AtomicUsize, Ordering},
    },
};

type Parallel = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

/// The entry to the OpenMP runtime that libtorch loaded, if it loaded one.
static PARALLEL: LazyLock<Option<Parallel>> = LazyLock::new(|| {
    // SAFETY: the symbol has this signature in the GNU, LLVM and Intel runtimes, and a null becomes `None`.
    unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"GOMP_parallel".as_ptr())) }
});

struct Loop<'a> {
    next: AtomicUsize,
    tasks: usize,
    run: &'a (dyn Fn(usize) + Sync),
}

extern "C" fn take_tasks(shared: *mut c_void) {
    // SAFETY: `parallel_for` passes its `Loop`, and returns only after every thread has.
    let Loop { next, tasks, run } = unsafe { &*shared.cast::<Loop>() };
    std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|task| task < tasks).for_each(run);
}

/// Calls `run` once for each of `0..tasks`, on as many threads as the calling one is set to use. `run` must not panic.
pub fn parallel_for(tasks: usize, run: &(dyn Fn(usize) + Sync)) {
    let threads = tch::get_num_threads();
    let Some(parallel) = PARALLEL.filter(|_| threads > 1 && tasks > 1) else { return (0..tasks).for_each(run) };
    let mut shared = Loop { next: AtomicUsize::new(0), tasks, run };
    // SAFETY: `take_tasks` is given the type that it expects.
    unsafe { parallel(take_tasks, (&raw mut shared).cast(), threads as c_uint, 0) }
}

/// As [`parallel_for`], for many small items that each touch about `cost` floats.
pub fn parallel_chunks(items: usize, cost: usize, run: impl Fn(usize) + Sync) {
    /// Less than this takes about as long as waking a thread.
    const TASK_COST: usize = 1 << 14;
    let chunk = TASK_COST.div_ceil(cost.max(1));
    parallel_for(items.div_ceil(chunk), &|task| (task * chunk..items.min((task + 1) * chunk)).for_each(&run));
}

/// Ends the threads that work for the calling one, until it next needs them.
///
/// Each thread that computes has its own. Once there are more of them than cores, even idle ones, OpenMP stops spinning
/// between loops, and waking a thread can take longer than a small loop.
pub fn release_threads() {
    const SOFT: c_int = 1;
    static PAUSE: LazyLock<Option<unsafe extern "C" fn(c_int) -> c_int>> = LazyLock::new(|| {
        // SAFETY: OpenMP 5 gives the symbol this signature, and a null becomes `None`.
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"omp_pause_resource_all".as_ptr())) }
    });
    // SAFETY: it refuses to act inside a parallel loop.
    PAUSE.map(|pause| unsafe { pause(SOFT) });
}
