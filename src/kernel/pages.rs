//! Tells Linux how the pages of a mapped file will be read. On other systems this does nothing.

#[derive(Clone, Copy)]
pub(crate) enum Advice {
    /// Start to read these pages now.
    WillNeed,
    /// From now on, a fault reads only its own page.
    Random,
    /// From now on, a fault also reads the pages around it.
    Normal,
}

#[cfg(target_os = "linux")]
pub(crate) fn advise<T>(values: &[T], advice: Advice) {
    use rustix::mm;
    let advice = match advice {
        Advice::WillNeed => mm::Advice::WillNeed,
        Advice::Random => mm::Advice::Random,
        Advice::Normal => mm::Advice::Normal,
    };
    let offset = values.as_ptr().addr() % rustix::param::page_size();
    let first_page = values.as_ptr().cast_mut().wrapping_byte_sub(offset).cast();
    #[allow(unsafe_code)]
    // SAFETY: the range is the pages of `values`, which are mapped, and none of this advice changes memory.
    let _only_advice = unsafe { mm::madvise(first_page, offset + size_of_val(values), advice) };
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn advise<T>(_values: &[T], _advice: Advice) {}
