//! Keeps the process's resident memory near what it uses, while the budget is tight or used up.
//!
//! glibc keeps freed buffers for reuse, which is what makes batches cheap. But connections that come
//! and go with large buffers leave its heaps full of dirty holes, to twice the size of what is live.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "only libc has these calls")]
pub(super) fn set_thrift(is_thrifty: bool) {
    let mapped_from = if is_thrifty { 128 << 10 } else { 8 << 20 };
    // SAFETY: they take no pointers, and lock the heaps that they change.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, mapped_from);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * mapped_from);
        libc::malloc_trim(0);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(super) fn set_thrift(_: bool) {}
