//! The process's heap. glibc keeps much of what a large config has needed for a moment, and that
//! would count against the pod's limit just when the maps need the room. musl does not.

#![allow(unsafe_code)]

/// Has large buffers go back to the kernel as soon as they are freed. By itself glibc stops doing
/// that after the first.
pub fn map_large_buffers() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
}

/// Gives back the free pages that lie between others.
pub fn release() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer, and any thread may make it.
    unsafe {
        libc::malloc_trim(0);
    }
}
