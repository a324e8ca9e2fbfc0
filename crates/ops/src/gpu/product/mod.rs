//! The large matrix products, by cuBLAS or by burn's matmul. Both sum in f32, and neither uses TF32.

mod burn_matmul;
#[cfg(feature = "cuda")]
mod choice;
#[cfg(feature = "cuda")]
mod cublas;
mod view;

use super::Gpu;
#[cfg(feature = "cuda")]
pub(super) use cublas::Cublas;
pub(super) use view::View;

/// A view that starts at a multiple of this many rows or columns is aligned on every device.
pub(super) const ALIGNMENT: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Write {
    Replace,
    Add,
}

impl Write {
    /// How to write the term at `start` of a sum whose first term is at zero.
    pub(super) fn term_at(start: usize) -> Self {
        if start == 0 { Self::Replace } else { Self::Add }
    }
}

impl Gpu {
    /// `left` times `right`, both of the activation type, into `out`, which is of that type or f32.
    pub(super) fn product(&self, left: &View, right: &View, out: &View, write: Write) {
        let ([rows, depth], cols) = (left.window.shape, out.window.shape[1]);
        assert_eq!(
            [right.window.shape, out.window.shape],
            [[depth, cols], [rows, cols]],
            "a product's shapes"
        );
        assert_eq!([left.matrix.dtype(), right.matrix.dtype()], [self.dtype; 2], "the types of the factors");
        assert!(!out.window.transposed, "a product is written row by row");
        #[cfg(feature = "cuda")]
        if let Some(cublas) = &self.cublas {
            return cublas.product([left, right, out], write);
        }
        self.burn_product(left, right, out, write);
    }

    /// The same engine on burn's matmul, unless it is on that already.
    pub(super) fn without_cublas(&self) -> Option<Self> {
        #[cfg(feature = "cuda")]
        if self.cublas.is_some() {
            return Some(Self { cublas: None, ..self.clone() });
        }
        None
    }

    /// Whether [`Write::Add`] needs no buffer and no pass of its own.
    pub(super) fn products_add_in_place(&self) -> bool {
        self.has_cublas()
    }

    /// Who computes the products, for people.
    pub(super) fn products_name(&self) -> &'static str {
        if self.has_cublas() { "cuBLAS" } else { "burn's matmul" }
    }

    fn has_cublas(&self) -> bool {
        #[cfg(feature = "cuda")]
        if self.cublas.is_some() {
            return true;
        }
        false
    }
}
