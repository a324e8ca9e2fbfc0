//! Joins a fused kernel and its hand-written backward to burn's autodiff.

use std::fmt;

use burn::{
    backend::{
        Autodiff, Backend, DispatchKindConversion, DispatchTensor,
        autodiff::{
            checkpoint::{base::Checkpointer, strategy::NoCheckpointing},
            grads::Gradients,
            ops::{Backward, Ops},
        },
        tensor::FloatTensor,
    },
    tensor::Tensor,
};

use crate::{
    Operation,
    profile::{Direction, lap},
};

/// Makes `output`, computed outside the graph on backend `B`, a function of `inputs`.
///
/// `save` runs only if some input needs a gradient. It returns the backward pass, which owns all that
/// is kept until then, and which maps the output's gradient to those of the inputs. An input that needs
/// none may get `None`.
pub(crate) fn record<B, F, const N: usize>(
    operation: Operation,
    inputs: [Tensor<2>; N],
    output: FloatTensor<B>,
    save: impl FnOnce() -> F,
) -> Tensor<2>
where
    B: Backend,
    F: FnOnce(FloatTensor<B>) -> [Option<FloatTensor<B>>; N] + Send + 'static,
    DispatchTensor: DispatchKindConversion<B> + DispatchKindConversion<Autodiff<B>>,
{
    let backward = inputs.iter().any(Tensor::is_tracked).then(save);
    lap(operation, Direction::Forward);
    let Some(backward) = backward else { return Tensor::from_primitive::<B>(output) };
    let nodes = inputs.map(|input| {
        let input = input.autodiff().try_into_primitive::<Autodiff<B>>();
        input.expect("an operation's inputs are on its engine's device").node()
    });
    let step = Backward::<B, N>::prepare::<NoCheckpointing>(Fused(operation, backward), nodes);
    Tensor::from_primitive::<Autodiff<B>>(step.compute_bound().stateless(output))
}

struct Fused<F>(Operation, F);

impl<F> fmt::Debug for Fused<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.0.name())
    }
}

impl<B, F, const N: usize> Backward<B, N> for Fused<F>
where
    B: Backend,
    F: FnOnce(FloatTensor<B>) -> [Option<FloatTensor<B>>; N] + Send + 'static,
{
    type State = ();

    fn backward(self, ops: Ops<(), N>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let computed = (self.1)(gradients.consume::<B>(&ops.node));
        lap(self.0, Direction::Backward);
        for (parent, gradient) in ops.parents.into_iter().zip(computed) {
            if let Some(parent) = parent {
                gradients.register::<B>(parent.id, gradient.expect("a tracked input gets a gradient"));
            }
        }
    }
}
