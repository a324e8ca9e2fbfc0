//! Finds the grids that fit the parts of a block best. The parts lie side by side in lanes, so that every loop
//! here vectorizes.

use std::array::from_fn;

use super::inverse;

/// For each part, the values `offset + step * code`.
#[derive(Clone, Copy)]
pub(super) struct Grids<const PARTS: usize> {
    pub step: [f32; PARTS],
    pub offset: [f32; PARTS],
}

pub(super) struct Parts<const PARTS: usize, const LEN: usize> {
    values: [[f32; PARTS]; LEN],
    /// What each value's squared error counts for. Large weights matter more to a model than their size alone says.
    weights: [[f32; PARTS]; LEN],
    codes: [f32; 2],
}

impl<const PARTS: usize, const LEN: usize> Parts<PARTS, LEN> {
    /// Splits a block into parts. `codes` are the lowest and the highest code.
    pub fn new(block: &[f32; 256], codes: [f32; 2]) -> Self {
        let values: [[f32; PARTS]; LEN] = from_fn(|at| from_fn(|part| block[part * LEN + at]));
        let typical: [f32; PARTS] =
            from_fn(|part| (values.iter().map(|row| row[part] * row[part]).sum::<f32>() / LEN as f32).sqrt());
        Self { values, weights: values.map(|row| from_fn(|part| typical[part] + row[part].abs())), codes }
    }

    /// The nearest code of each value, in the block's order.
    pub fn codes(&self, grids: &Grids<PARTS>) -> [i8; 256] {
        let inverses = grids.step.map(inverse);
        from_fn(|at| {
            self.code(self.values[at % LEN][at / LEN] - grids.offset[at / LEN], inverses[at / LEN]) as i8
        })
    }

    /// For each part, the choice whose grid leaves the least error.
    pub fn best<T: Copy + Default>(
        &self,
        choices: impl Iterator<Item = [T; PARTS]>,
        grids: impl Fn(&[T; PARTS]) -> Grids<PARTS>,
    ) -> [T; PARTS] {
        let (mut best, mut least) = ([T::default(); PARTS], [f32::INFINITY; PARTS]);
        for choice in choices {
            let errors = self.errors(&grids(&choice));
            for part in 0..PARTS {
                if errors[part] < least[part] {
                    (best[part], least[part]) = (choice[part], errors[part]);
                }
            }
        }
        best
    }

    /// The step and the offset, at most zero, that least squares finds for the codes that `grids` give.
    pub fn refit(&self, grids: &Grids<PARTS>) -> [(f32, f32); PARTS] {
        let inverses = grids.step.map(inverse);
        let [mut w, mut x, mut c, mut cc, mut cx] = [[0f32; PARTS]; 5];
        for (values, weights) in self.values.iter().zip(&self.weights) {
            for part in 0..PARTS {
                let (value, weight) = (values[part], weights[part]);
                let code = self.code(value - grids.offset[part], inverses[part]);
                w[part] += weight;
                x[part] += weight * value;
                c[part] += weight * code;
                cc[part] += weight * code * code;
                cx[part] += weight * code * value;
            }
        }
        from_fn(|part| {
            let (w, x, c, cc, cx) = (w[part], x[part], c[part], cc[part], cx[part]);
            let determinant = w * cc - c * c;
            match (cc * x - c * cx) / determinant {
                offset if offset < 0.0 && determinant > 1e-4 * w * cc => {
                    ((w * cx - x * c) / determinant, offset)
                }
                _ if cx > 0.0 => (cx / cc, 0.0),
                _ => (grids.step[part], grids.offset[part]),
            }
        })
    }

    fn errors(&self, grids: &Grids<PARTS>) -> [f32; PARTS] {
        let (inverses, mut errors) = (grids.step.map(inverse), [0.0; PARTS]);
        for (values, weights) in self.values.iter().zip(&self.weights) {
            for part in 0..PARTS {
                let above = values[part] - grids.offset[part];
                let miss = above - grids.step[part] * self.code(above, inverses[part]);
                errors[part] += weights[part] * miss * miss;
            }
        }
        errors
    }

    #[inline(always)]
    fn code(&self, above_offset: f32, inverse_step: f32) -> f32 {
        // Adding this leaves no bits for a fraction. `round` would be a library call.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
        let ([lowest, highest], code) = (self.codes, above_offset * inverse_step);
        let code = if code > lowest { code } else { lowest };
        (if code < highest { code } else { highest }) + ROUNDER - ROUNDER
    }
}
