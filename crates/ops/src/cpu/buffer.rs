//! Memory for activations and scratch, reused from one operation to the next.
//!
//! A step asks for the same few sizes thousands of times. Fresh memory would be faulted in and zeroed
//! each time, which costs about as much as the elementwise kernels that fill it.

use std::{
    collections::VecDeque,
    ops::{Deref, DerefMut},
    sync::{Mutex, MutexGuard, PoisonError},
};

use memmap2::MmapMut;

use crate::{fault::HOST_IS_FULL, profile};

const PAGE: usize = 4096;

static POOL: Mutex<Pool> = Mutex::new(Pool::EMPTY);

/// The most idle bytes that the pool holds on to, beyond its peak use.
pub(crate) fn slack(peak: usize) -> usize {
    peak / 8
}

struct Pool {
    /// The idle buffers, longest idle first.
    idle: VecDeque<MmapMut>,
    held: usize,
    in_use: usize,
    peak_in_use: usize,
}

impl Pool {
    const EMPTY: Self = Self { idle: VecDeque::new(), held: 0, in_use: 0, peak_in_use: 0 };

    fn lock() -> MutexGuard<'static, Self> {
        POOL.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&mut self, bytes: usize) -> MmapMut {
        // The buffer returned last is the likeliest to be in a cache.
        let last_up_to = |most| self.idle.iter().rposition(|map| (bytes..=most).contains(&map.len()));
        let best = last_up_to(bytes).or_else(|| last_up_to(bytes + bytes / 4));
        let map = best.and_then(|index| self.idle.remove(index)).unwrap_or_else(|| self.grow(bytes));
        self.in_use += map.len();
        self.peak_in_use = self.peak_in_use.max(self.in_use);
        profile::allocated(|_| self.in_use as u64);
        map
    }

    fn grow(&mut self, bytes: usize) -> MmapMut {
        // Rows of other lengths leave sizes behind that nothing asks for again.
        let peak = self.peak_in_use.max(self.in_use + bytes);
        while self.held + bytes > peak + slack(peak)
            && let Some(stale) = self.idle.pop_front()
        {
            self.held -= stale.len();
        }
        let map = MmapMut::map_anon(bytes)
            .unwrap_or_else(|error| panic!("{HOST_IS_FULL} ({error}): try a smaller data.max_len or model"));
        self.held += bytes;
        // Huge pages are only a hint, so a refusal does not matter.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        map
    }
}

/// Page-aligned floats that go back to the pool when dropped.
pub(super) struct Buffer {
    /// `None` only while being dropped.
    map: Option<MmapMut>,
    len: usize,
}

impl Buffer {
    /// A buffer that holds whatever its last user left in it.
    pub(super) fn dirty(len: usize) -> Self {
        let bytes = (len.max(1) * size_of::<f32>()).next_multiple_of(PAGE);
        Self { map: Some(Pool::lock().take(bytes)), len }
    }

    pub(super) fn zeroed(len: usize) -> Self {
        let mut buffer = Self::dirty(len);
        buffer.fill(0.0);
        buffer
    }
}

impl Deref for Buffer {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        self.map.as_ref().map_or(&[], |map| &bytemuck::cast_slice(map)[..self.len])
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        self.map.as_mut().map_or(&mut [], |map| &mut bytemuck::cast_slice_mut(map)[..self.len])
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut pool = Pool::lock();
        if let Some(map) = self.map.take() {
            pool.in_use -= map.len();
            pool.idle.push_back(map);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pool_stays_near_its_peak_use_when_sizes_keep_changing() {
        let mut pool = Pool::EMPTY;
        for pages in (1..200).chain((1..200).rev()) {
            let maps: Vec<_> = (0..10).map(|_| pool.take(pages * PAGE)).collect();
            pool.in_use = 0;
            pool.idle.extend(maps);
            assert_eq!(pool.held, pool.idle.iter().map(|map| map.len()).sum::<usize>());
            assert!(pool.held <= 10 * 200 * PAGE * 9 / 8, "holds {} pages", pool.held / PAGE);
        }
    }
}
