//! One vector register, for each instruction set: all that the tile kernel knows of the processor.

/// # Safety
/// Every method needs the type's instructions to be present, and its pointers valid for `LANES` floats
/// (`splat`: for one).
pub(super) trait Vector: Copy {
    const LANES: usize;
    /// Whether `accumulate` sums integers.
    const INTEGERS: bool = false;
    /// Runs `work`, which must be inlined, compiled with this type's instructions. Each tile's loop is a function of
    /// its own: in one with all the others, it would spill its pointers.
    #[inline(never)]
    unsafe fn with_instructions(work: impl FnOnce()) {
        work();
    }
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn splat(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    unsafe fn add(self, other: Self) -> Self;
    /// `self + a * b`, where `a` is a splat. If a lane holds two values, `self` plus both products.
    unsafe fn accumulate(self, a: Self, b: Self) -> Self;
    /// Integer sums as floats, times both steps.
    unsafe fn to_floats(self, _row_step: Self, _col_steps: Self) -> Self {
        self
    }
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
            // Without the instruction, `mul_add` would be a library call.
            if PAIRS { total + high(a) * high(b) + low(a) * low(b) } else { total + a * b }
        }))
    }
}

#[cfg(target_arch = "aarch64")]
pub(super) mod arm {
    use std::arch::aarch64::*;

    use super::Vector;
    use crate::cpu::neon::dot_bf16;

    #[derive(Clone, Copy)]
    pub struct Neon<const BF16: bool>(float32x4_t);

    #[allow(unsafe_op_in_unsafe_fn, reason = "the bodies are instructions, under the trait's contract")]
    impl<const BF16: bool> Vector for Neon<BF16> {
        const LANES: usize = 4;

        #[inline(never)]
        unsafe fn with_instructions(work: impl FnOnce()) {
            #[target_feature(enable = "neon,bf16")]
            fn with_bf16(work: impl FnOnce()) {
                work();
            }
            if BF16 { with_bf16(work) } else { work() }
        }

        #[inline(always)]
        unsafe fn load(from: *const f32) -> Self {
            Self(vld1q_f32(from))
        }

        #[inline(always)]
        unsafe fn splat(from: *const f32) -> Self {
            Self(vdupq_n_f32(*from))
        }

        #[inline(always)]
        unsafe fn store(self, to: *mut f32) {
            vst1q_f32(to, self.0)
        }

        #[inline(always)]
        unsafe fn add(self, other: Self) -> Self {
            Self(vaddq_f32(self.0, other.0))
        }

        #[inline(always)]
        unsafe fn accumulate(self, a: Self, b: Self) -> Self {
            // Both instructions can multiply by one lane, which turns the splat into a plain load.
            let a = vgetq_lane_f32::<0>(a.0);
            Self(if BF16 { dot_bf16(self.0, a, b.0) } else { vfmaq_n_f32(self.0, b.0, a) })
        }
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) mod x86 {
    use std::arch::x86_64::*;

    use super::Vector;

    macro_rules! register {
        ($name:ident, $features:literal, $width:ident, $accumulate:ident $(, $to_floats:ident)?) => {
            #[derive(Clone, Copy)]
            pub struct $name($width::Register);

            #[allow(unsafe_op_in_unsafe_fn, reason = "the bodies are instructions, under the trait's contract")]
            impl Vector for $name {
                const LANES: usize = size_of::<Self>() / size_of::<f32>();

                #[inline(never)]
                #[target_feature(enable = $features)]
                unsafe fn with_instructions(work: impl FnOnce()) {
                    work();
                }

                #[inline(always)]
                unsafe fn load(from: *const f32) -> Self {
                    Self($width::load(from))
                }

                #[inline(always)]
                unsafe fn splat(from: *const f32) -> Self {
                    Self($width::splat(*from))
                }

                #[inline(always)]
                unsafe fn store(self, to: *mut f32) {
                    $width::store(to, self.0)
                }

                #[inline(always)]
                unsafe fn add(self, other: Self) -> Self {
                    Self($width::add(self.0, other.0))
                }

                #[inline(always)]
                unsafe fn accumulate(self, a: Self, b: Self) -> Self {
                    Self($accumulate(a.0, b.0, self.0))
                }

                $(
                    const INTEGERS: bool = true;

                    #[inline(always)]
                    unsafe fn to_floats(self, row_step: Self, col_steps: Self) -> Self {
                        Self($width::mul($width::mul($to_floats(cast(self.0)), col_steps.0), row_step.0))
                    }
                )?
            }
        };
    }

    mod ymm {
        pub use std::arch::x86_64::{
            __m256 as Register, _mm256_add_ps as add, _mm256_loadu_ps as load, _mm256_mul_ps as mul,
            _mm256_set1_ps as splat, _mm256_storeu_ps as store,
        };
    }

    mod zmm {
        pub use std::arch::x86_64::{
            __m512 as Register, _mm512_add_ps as add, _mm512_loadu_ps as load, _mm512_mul_ps as mul,
            _mm512_set1_ps as splat, _mm512_storeu_ps as store,
        };
    }

    register!(Avx2, "avx2,fma", ymm, _mm256_fmadd_ps);
    register!(Avx2I16, "avx2", ymm, dot_i16_ymm, _mm256_cvtepi32_ps);
    register!(Avx512, "avx512f", zmm, _mm512_fmadd_ps);
    register!(Avx512I16, "avx512f,avx512vnni", zmm, dot_i16_zmm, _mm512_cvtepi32_ps);
    register!(Avx512Bf16, "avx512f,avx512bf16", zmm, dot_bf16);

    #[inline]
    #[target_feature(enable = "avx2")]
    fn dot_i16_ymm(a: __m256, b: __m256, total: __m256) -> __m256 {
        cast(_mm256_add_epi32(cast(total), _mm256_madd_epi16(cast(a), cast(b))))
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512vnni")]
    fn dot_i16_zmm(a: __m512, b: __m512, total: __m512) -> __m512 {
        cast(_mm512_dpwssd_epi32(cast(total), cast(a), cast(b)))
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512bf16")]
    fn dot_bf16(a: __m512, b: __m512, total: __m512) -> __m512 {
        _mm512_dpbf16_ps(total, cast(a), cast(b))
    }

    /// The same bits as a register of another kind.
    #[inline(always)]
    fn cast<From: Register, To: Register>(register: From) -> To {
        const { assert!(size_of::<From>() == size_of::<To>()) };
        // SAFETY: the sizes are equal, and any bits are a valid register.
        unsafe { std::mem::transmute_copy(&register) }
    }

    trait Register {}
    impl Register for __m256 {}
    impl Register for __m256i {}
    impl Register for __m512 {}
    impl Register for __m512i {}
    impl Register for __m512bh {}
}
