//! Frozen projections with their adapters. `x` is `[tokens, inputs]`, `y` is `[tokens, outputs]`.
//!
//! Only the input and the adapters' low-rank `h` are saved. The backward pass expands the weights again, and
//! computes a gated input's activation again.

use burn::tensor::Tensor;

use super::{
    Gpu,
    lora::{Adapters, InputGradient, Tiled},
    product::{View, Write},
    tensor::Matrix,
};
use crate::{Activation, Frozen, KeptProduct, LinearInput, Lora, Operation};

/// One call of the operation.
struct Linear {
    gpu: Gpu,
    /// `x`, or else the gate and `up` that `activation` makes it of.
    input: Matrix,
    activation: Option<Activation>,
    base: Vec<Frozen>,
}

impl Gpu {
    pub(super) fn linear(
        &self,
        input: LinearInput,
        projections: &[Frozen],
        lora: Option<Lora>,
        kept: Option<&mut KeptProduct>,
    ) -> Tensor<2> {
        let (input, activation) = match input {
            LinearInput::Plain(x) => (x.into_tensor(), None),
            LinearInput::Gated(gate_up, activation) => (gate_up, Some(activation)),
        };
        let linear =
            Linear { gpu: self.clone(), input: self.input(&input), activation, base: projections.to_vec() };
        if kept.is_none()
            && let Some(y) = self.decoding_linear(&input, || linear.x(), projections, lora.as_ref())
        {
            return y;
        }
        let Some(lora) = lora else {
            return linear.base_forward(&linear.x()).record(Operation::Linear, [input], || {
                move |dy| [Some(linear.input_gradient(linear.base_backward(&dy)))]
            });
        };

        let adapters = Adapters::new(self, &lora, projections, linear.input.rows);
        let (y, h) = match kept {
            Some(KeptProduct(kept)) => reuse(kept, || linear.forward(&adapters)),
            None => linear.forward(&adapters),
        };
        let needs_dx = input.is_tracked();
        y.record(Operation::Linear, [input, lora.a, lora.b], || {
            move |dy| {
                let (dx, [da, db]) = linear.backward(&adapters, &h, &dy, needs_dx);
                [dx, Some(da), Some(db)]
            }
        })
    }
}

/// Takes `y` and `h` out of `kept` if they are there. Otherwise computes them, and leaves them there too.
fn reuse(
    kept: &mut Vec<Tensor<2>>,
    compute: impl FnOnce() -> (Matrix, Vec<Matrix>),
) -> (Matrix, Vec<Matrix>) {
    if let Some(y) = kept.pop() {
        return (Matrix::of(&y), kept.drain(..).map(|h| Matrix::of(&h)).collect());
    }
    let (y, h) = compute();
    kept.extend(h.iter().chain([&y]).cloned().map(Matrix::into_tensor));
    (y, h)
}

impl Linear {
    fn x(&self) -> Matrix {
        match self.activation {
            Some(activation) => self.gpu.gated_forward(&self.input, activation),
            None => self.input.clone(),
        }
    }

    fn input_gradient(&self, dx: Matrix) -> Matrix {
        match self.activation {
            Some(activation) => self.gpu.gated_backward(&self.input, &dx, activation),
            None => dx,
        }
    }

    /// Returns `y` and `h`.
    fn forward(&self, adapters: &Adapters) -> (Matrix, Vec<Matrix>) {
        let Some(tiled) = adapters.tiled(self.input.rows) else {
            let x = self.x();
            let y = self.base_forward(&x);
            let h = adapters.forward(&x, &y);
            return (y, h);
        };
        let x = if self.activation.is_some() { self.empty_x() } else { self.input.clone() };
        let h = tiled.down(&self.input, self.activation.map(|activation| (activation, &x)));
        let y = self.empty_y();
        self.sum_both(|write| self.multiply(&x, &y, write), |write| tiled.up(&h, &y, write));
        (y, h)
    }

    /// Returns the gradients of the input, and of A and B.
    fn backward(
        &self,
        adapters: &Adapters,
        h: &[Matrix],
        dy: &Matrix,
        needs_dx: bool,
    ) -> (Option<Matrix>, [Matrix; 2]) {
        let Some(tiled) = adapters.tiled(self.input.rows) else {
            let dx = needs_dx.then(|| self.base_backward(dy));
            let gradients = adapters.backward(&self.x(), h, dy, dx.as_ref());
            return (dx.map(|dx| self.input_gradient(dx)), gradients);
        };
        let (dh, db) = tiled.up_backward(h, dy);
        if !needs_dx {
            return (None, [tiled.down_backward(&self.x(), &dh, InputGradient::Unwanted), db]);
        }
        let (dx, da) = self.tiled_input_backward(&tiled, &dh, dy);
        (Some(dx), [da, db])
    }

    /// Returns the gradients of the input and of A.
    fn tiled_input_backward(&self, tiled: &Tiled, dh: &[Matrix], dy: &Matrix) -> (Matrix, Matrix) {
        if let Some(activation) = self.activation.filter(|_| tiled.slices() == 1) {
            let base = self.base_backward(dy);
            let out = self.gpu.activation(self.input.shape());
            let da = tiled.down_backward(
                &self.input,
                dh,
                InputGradient::Gated { activation, base: &base, out: &out },
            );
            return (out, da);
        }
        let dx = self.empty_x();
        let da = self.sum_both(
            |write| self.multiply_back(dy, &dx, write),
            |write| tiled.down_backward(&self.x(), dh, InputGradient::Plain(&dx, write)),
        );
        (self.input_gradient(dx), da)
    }

    /// Writes the base's and the adapters' shares of one result. The adapters go first where the large product
    /// can add to theirs, since its arithmetic hides that read.
    fn sum_both<T>(&self, base: impl FnOnce(Write), adapters: impl FnOnce(Write) -> T) -> T {
        if self.gpu.products_add_in_place() {
            let result = adapters(Write::Replace);
            base(Write::Add);
            result
        } else {
            base(Write::Replace);
            adapters(Write::Add)
        }
    }

    fn empty_x(&self) -> Matrix {
        self.gpu.activation([self.input.rows, self.base[0].cols])
    }

    fn empty_y(&self) -> Matrix {
        self.gpu.activation([self.input.rows, self.base.iter().map(|projection| projection.rows).sum()])
    }

    fn base_forward(&self, x: &Matrix) -> Matrix {
        let y = self.empty_y();
        self.multiply(x, &y, Write::Replace);
        y
    }

    fn base_backward(&self, dy: &Matrix) -> Matrix {
        let dx = self.empty_x();
        self.multiply_back(dy, &dx, Write::Replace);
        dx
    }

    fn multiply(&self, x: &Matrix, y: &Matrix, write: Write) {
        self.gpu.for_each_panel(&self.base, usize::MAX, |outputs, weights| {
            self.gpu.product(&View::of(x), &weights.transposed(), &View::of(y).cols(outputs), write);
        });
    }

    fn multiply_back(&self, dy: &Matrix, dx: &Matrix, write: Write) {
        self.gpu.for_each_panel(&self.base, usize::MAX, |outputs, weights| {
            let write = if outputs.start == 0 { write } else { Write::Add };
            self.gpu.product(&View::of(dy).cols(outputs), &weights, &View::of(dx), write);
        });
    }
}
