//! The vector instructions that kernels are compiled for, chosen at run time.

/// An instruction set that this processor has: only [`Isa::available`] makes one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Isa(Level);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Level {
    /// Plain Rust, which the compiler turns into SSE2 or NEON.
    Portable,
    /// The tile shape and arithmetic of `Avx512Bf16` in plain Rust, so that any machine tests the code
    /// around those instructions.
    #[cfg(test)]
    EmulatedAvx512Bf16,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
    #[cfg(target_arch = "x86_64")]
    Avx512Bf16,
    #[cfg(target_arch = "aarch64")]
    Neon,
    #[cfg(target_arch = "aarch64")]
    NeonBf16,
}

impl Isa {
    /// This processor's instruction sets, oldest first.
    pub(crate) fn available() -> Vec<Self> {
        let levels = [
            #[cfg(test)]
            (Level::EmulatedAvx512Bf16, true),
            (Level::Portable, true),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx2, is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512, is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw")),
            #[cfg(target_arch = "x86_64")]
            (Level::Avx512Vnni, is_x86_feature_detected!("avx512vnni")),
            #[cfg(target_arch = "x86_64")]
            (
                Level::Avx512Bf16,
                is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512dq"),
            ),
            #[cfg(target_arch = "aarch64")]
            (Level::Neon, std::arch::is_aarch64_feature_detected!("neon")),
            #[cfg(target_arch = "aarch64")]
            (Level::NeonBf16, std::arch::is_aarch64_feature_detected!("bf16")),
        ];
        // Each level uses the instructions of those before it.
        levels.into_iter().map_while(|(level, present)| present.then_some(Self(level))).collect()
    }

    pub(crate) fn best() -> Self {
        let newest = Self::available().pop().unwrap_or(Self(Level::Portable));
        // Apple's cores multiply bf16 more slowly than f32.
        #[cfg(all(target_arch = "aarch64", target_vendor = "apple"))]
        if newest.has_bf16() {
            return Self(Level::Neon);
        }
        newest
    }

    /// What a user types to choose this set, such as `avx512-vnni`.
    pub(crate) fn key(self) -> String {
        self.name().replace('-', "").replace(' ', "-").to_lowercase()
    }

    pub(super) fn level(self) -> Level {
        self.0
    }

    pub(super) fn name(self) -> &'static str {
        match self.0 {
            Level::Portable => "portable",
            #[cfg(test)]
            Level::EmulatedAvx512Bf16 => "emulated AVX-512 BF16",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "AVX-512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512Vnni => "AVX-512 VNNI",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512Bf16 => "AVX-512 BF16",
            #[cfg(target_arch = "aarch64")]
            Level::Neon => "NEON",
            #[cfg(target_arch = "aarch64")]
            Level::NeonBf16 => "NEON BF16",
        }
    }

    #[cfg(target_arch = "x86_64")]
    pub(super) fn has_avx2(self) -> bool {
        matches!(self.0, Level::Avx2 | Level::Avx512 | Level::Avx512Vnni | Level::Avx512Bf16)
    }

    #[cfg(target_arch = "x86_64")]
    pub(super) fn has_avx512(self) -> bool {
        matches!(self.0, Level::Avx512 | Level::Avx512Vnni | Level::Avx512Bf16)
    }

    #[cfg(target_arch = "x86_64")]
    pub(super) fn has_bf16(self) -> bool {
        self.0 == Level::Avx512Bf16
    }

    #[cfg(target_arch = "aarch64")]
    pub(super) fn has_neon(self) -> bool {
        matches!(self.0, Level::Neon | Level::NeonBf16)
    }

    #[cfg(target_arch = "aarch64")]
    pub(super) fn has_bf16(self) -> bool {
        self.0 == Level::NeonBf16
    }
}

/// Starts to load the cache line at `address`, which need not be valid.
#[inline(always)]
pub(super) fn prefetch<T>(_address: *const T) {
    // SAFETY: a prefetch never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast())
    };
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address, options(readonly, nostack, preserves_flags))
    };
}

/// Compiles plain loops once for each instruction set. Each function gains an [`Isa`] as its first
/// argument. What it calls must be `#[inline(always)]` to be compiled along with it. On Arm, the portable version is
/// NEON already.
macro_rules! vectorized {
    ($($(#[$doc:meta])* $vis:vis fn $name:ident($($arg:ident: $ty:ty),* $(,)?) $(-> $out:ty)? $body:block)*) => {$(
        $(#[$doc])*
        $vis fn $name(isa: $crate::cpu::Isa, $($arg: $ty),*) $(-> $out)? {
            #[cfg(target_arch = "x86_64")]
            use $crate::cpu::isa::Level;

            #[inline(always)]
            fn portable($($arg: $ty),*) $(-> $out)? $body

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx2,fma")]
            fn avx2($($arg: $ty),*) $(-> $out)? {
                portable($($arg),*)
            }

            #[cfg(target_arch = "x86_64")]
            #[target_feature(enable = "avx512f,avx512bw")]
            fn avx512($($arg: $ty),*) $(-> $out)? {
                portable($($arg),*)
            }

            match isa.level() {
                // SAFETY: an `Isa` exists only for instructions that the processor has.
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 => unsafe { avx2($($arg),*) },
                // SAFETY: as above.
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 | Level::Avx512Vnni | Level::Avx512Bf16 => unsafe { avx512($($arg),*) },
                _ => portable($($arg),*),
            }
        }
    )*};
}
pub(super) use vectorized;
