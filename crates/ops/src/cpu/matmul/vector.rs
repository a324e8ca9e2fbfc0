//! One vector register, for each instruction set: all that the tile kernel knows of the processor.

/// # Safety
/// Every method needs the type's instructions to be present, and its pointers valid for `LANES` floats
/// (`splat`: for one).
pub(super) trait Vector: Copy {
    const LANES: usize;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn splat(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn add(self, other: Self) -> Self;
    /// `self + a * b`; where a lane holds two bf16 values, `self` plus both products.
    unsafe fn accumulate(self, a: Self, b: Self) -> Self;
}

#[derive(Clone, Copy)]
pub(super) struct Portable<const LANES: usize, const PAIRS: bool>([f32; LANES]);

impl<const LANES: usize, const PAIRS: bool> Vector for Portable<LANES, PAIRS> {
    const LANES: usize = LANES;

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the trait's contract.
        Self(unsafe { from.cast::<[f32; LANES]>().read() })
    }

    #[inline(always)]
    unsafe fn splat(from: *const f32) -> Self {
        // SAFETY: the trait's contract.
        Self([unsafe { *from }; LANES])
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the trait's contract.
        unsafe { to.cast::<[f32; LANES]>().write(self.0) }
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|lane| self.0[lane] + other.0[lane]))
    }

    #[inline(always)]
    unsafe fn accumulate(self, a: Self, b: Self) -> Self {
        let high = |pair: f32| f32::from_bits(pair.to_bits() & 0xffff_0000);
        let low = |pair: f32| f32::from_bits(pair.to_bits() << 16);
        Self(std::array::from_fn(|lane| {
            let (total, a, b) = (self.0[lane], a.0[lane], b.0[lane]);
            if PAIRS {
                total + high(a) * high(b) + low(a) * low(b)
            } else if cfg!(target_arch = "aarch64") {
                a.mul_add(b, total)
            } else {
                // Without the instruction, `mul_add` is a library call.
                total + a * b
            }
        }))
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) mod x86 {
    use std::arch::x86_64::*;

    use super::Vector;

    macro_rules! register {
        ($name:ident($inner:ty): $load:ident, $splat:ident, $store:ident, $add:ident, $accumulate:ident) => {
            #[derive(Clone, Copy)]
            pub struct $name($inner);

            #[allow(
                unsafe_op_in_unsafe_fn,
                reason = "each body is one instruction, under the trait's contract"
            )]
            impl Vector for $name {
                const LANES: usize = size_of::<$inner>() / size_of::<f32>();

                #[inline(always)]
                unsafe fn load(from: *const f32) -> Self {
                    Self($load(from))
                }

                #[inline(always)]
                unsafe fn splat(from: *const f32) -> Self {
                    Self($splat(*from))
                }

                #[inline(always)]
                unsafe fn store(self, to: *mut f32) {
                    $store(to, self.0)
                }

                #[inline(always)]
                unsafe fn add(self, other: Self) -> Self {
                    Self($add(self.0, other.0))
                }

                #[inline(always)]
                unsafe fn accumulate(self, a: Self, b: Self) -> Self {
                    Self($accumulate(a.0, b.0, self.0))
                }
            }
        };
    }

    register!(Avx2(__m256): _mm256_loadu_ps, _mm256_set1_ps, _mm256_storeu_ps, _mm256_add_ps, _mm256_fmadd_ps);
    register!(Avx512(__m512): _mm512_loadu_ps, _mm512_set1_ps, _mm512_storeu_ps, _mm512_add_ps, _mm512_fmadd_ps);
    register!(Avx512Pairs(__m512): _mm512_loadu_ps, _mm512_set1_ps, _mm512_storeu_ps, _mm512_add_ps, dot_pairs);

    #[inline]
    #[target_feature(enable = "avx512f,avx512bf16")]
    fn dot_pairs(a: __m512, b: __m512, total: __m512) -> __m512 {
        // SAFETY: both types are 512 bits, and any bits are valid in both.
        let [a, b] = unsafe { std::mem::transmute::<[__m512; 2], [__m512bh; 2]>([a, b]) };
        _mm512_dpbf16_ps(total, a, b)
    }
}
