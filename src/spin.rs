//! Shortens the time for which libtorch's OpenMP threads spin while they wait.
//!
//! By default they spin for milliseconds. When another process takes one of the cores, they spend it waiting for a
//! thread that is not running, and a request takes over ten times as long. The setting is read only as the library loads,
//! so the program starts itself again with it, before any library has been set up.

use std::ffi::{CStr, c_char, c_int};

const SETTING: &CStr = c"GOMP_SPINCOUNT=4000";
/// Either leaves the choice to the user.
const CHOICES: [&[u8]; 2] = [b"GOMP_SPINCOUNT=", b"OMP_WAIT_POLICY="];

type Strings = *const *const c_char;

#[used]
#[unsafe(link_section = ".preinit_array")]
static BEFORE_LIBRARIES: unsafe extern "C" fn(c_int, Strings, Strings) = restart;

/// Returns only if there is nothing to do, or the restart failed, which costs nothing but that speed.
unsafe extern "C" fn restart(_: c_int, arguments: Strings, environment: Strings) {
    // SAFETY: the loader passes two lists of C strings that each end in a null, and `AT_EXECFN` is a C string.
    unsafe {
        let given = (0..).map(|at| *environment.add(at)).take_while(|entry| !entry.is_null());
        let is_choice = |entry| CHOICES.iter().any(|name| CStr::from_ptr(entry).to_bytes().starts_with(name));
        if !given.clone().any(is_choice) {
            let environment: Vec<_> = given.chain([SETTING.as_ptr(), std::ptr::null()]).collect();
            libc::execve(libc::getauxval(libc::AT_EXECFN) as *const c_char, arguments, environment.as_ptr());
        }
    }
}
