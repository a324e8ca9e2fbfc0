//! Runs one case on an engine and on the reference, and keeps the worst error.

use std::fmt;

use burn::tensor::{DType, Tensor, TensorData};
use serde::Serialize;

use super::{Depth, random::Random};
use crate::{Engine, Operation, Precision};

/// How an operation did in its check. Errors are relative to the largest value of their tensor.
#[derive(Clone, Debug, Serialize)]
pub struct CheckResult {
    pub operation: &'static str,
    pub cases: usize,
    pub error: f32,
    pub tolerance: f32,
    /// The case and the element that had that error.
    pub worst: String,
}

impl CheckResult {
    pub fn passed(&self) -> bool {
        self.error <= self.tolerance
    }
}

impl fmt::Display for CheckResult {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { operation, cases, error, tolerance, worst } = self;
        let verdict = if self.passed() { "ok" } else { "FAILED" };
        write!(
            f,
            "{operation:<14} {verdict:<6} {cases:>2} cases, error {error:.1e} of {tolerance:.0e} allowed"
        )?;
        if self.passed() { Ok(()) } else { write!(f, ": {worst}") }
    }
}

#[derive(Clone)]
pub(crate) enum Input {
    /// Becomes a tensor of the engine's activation type.
    Activation(TensorData),
    /// Stays f32.
    Adapter(TensorData),
}

pub(super) struct Comparison<'a> {
    pub engine: &'a Engine,
    pub depth: Depth,
    case: String,
    result: CheckResult,
}

impl<'a> Comparison<'a> {
    pub fn new(engine: &'a Engine, operation: Operation, depth: Depth) -> Self {
        let tolerance = match (operation, engine.precision()) {
            (Operation::AdamW, _) => 1e-5,
            (_, Precision::F32) => 2e-5,
            // bf16 keeps 8 bits.
            (_, Precision::Bf16) => 2e-2,
        };
        let result = CheckResult {
            operation: operation.name(),
            cases: 0,
            error: 0.0,
            tolerance,
            worst: String::new(),
        };
        Self { engine, depth, case: String::new(), result }
    }

    pub fn into_result(self) -> CheckResult {
        self.result
    }

    /// The `cases` that this check is deep enough for.
    pub fn within<T, const N: usize>(&self, cases: [(Depth, T); N]) -> Vec<T> {
        cases.into_iter().filter(|(depth, _)| *depth <= self.depth).map(|(_, case)| case).collect()
    }

    /// Compares the output, with and without autodiff, and the gradient of each input.
    pub fn differentiate<const N: usize>(
        &mut self,
        case: String,
        inputs: [Input; N],
        operation: impl Fn(&Engine, [Tensor<2>; N]) -> Tensor<2>,
    ) {
        // The reference starts from the values that the engine is able to hold.
        let dtype = self.engine.activation_dtype();
        let inputs = inputs.map(|input| match input {
            Input::Activation(data) => Input::Activation(data.convert_dtype(dtype)),
            adapter => adapter,
        });
        self.compare(case, |engine| run(engine, &inputs, &operation));
    }

    /// Compares each tensor that `results` gives. A value that is not finite fails, on either side.
    pub fn compare(&mut self, case: String, results: impl Fn(&Engine) -> Vec<Vec<f32>>) {
        self.case = case;
        self.result.cases += 1;
        let expected = results(&Engine::reference());
        for (tensor, (actual, expected)) in results(self.engine).iter().zip(&expected).enumerate() {
            assert_eq!(actual.len(), expected.len(), "the length of result {tensor}");
            let largest = expected.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
            for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
                // An infinite reference would shrink every error to nothing, and NaN is never the larger error.
                let finite = actual.is_finite() && expected.is_finite();
                let error = if finite { (actual - expected).abs() / largest } else { f32::INFINITY };
                self.note(error, || {
                    format!("element {index} of result {tensor} is {actual}, not {expected}")
                });
            }
        }
    }

    pub fn note(&mut self, error: f32, what: impl FnOnce() -> String) {
        if error > self.result.error {
            (self.result.error, self.result.worst) = (error, format!("{}: {}", self.case, what()));
        }
    }
}

pub(crate) fn values(tensor: Tensor<2>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}

impl Input {
    pub(crate) fn on(&self, engine: &Engine) -> Tensor<2> {
        let (data, dtype) = match self {
            Self::Activation(data) => (data, engine.activation_dtype()),
            Self::Adapter(data) => (data, DType::F32),
        };
        Tensor::from_data(data.clone().convert_dtype(dtype), (&engine.device(), dtype))
    }
}

/// The output without autodiff and with it, and then each input's gradient under a random weighting of it.
pub(crate) fn run<const N: usize>(
    engine: &Engine,
    inputs: &[Input; N],
    operation: impl Fn(&Engine, [Tensor<2>; N]) -> Tensor<2>,
) -> Vec<Vec<f32>> {
    let plain = inputs.each_ref().map(|input| input.on(engine));
    let tracked = plain.clone().map(|input| input.autodiff().require_grad());
    let output = operation(engine, tracked.clone());
    let weights = Random::new(99).matrix(output.dims(), 1.0).convert_dtype(DType::BF16);
    let weights =
        Tensor::from_data(weights.convert_dtype(output.dtype()), (&engine.device(), output.dtype()));
    let gradients = (output.clone() * weights).sum().backward();
    let gradients = tracked.map(|input| input.grad(&gradients).expect("every input reaches the output"));
    [operation(engine, plain), output].into_iter().chain(gradients).map(values).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(actual: [f32; 2], expected: [f32; 2]) -> bool {
        let engine = Engine::cpu(Precision::F32);
        let mut comparison = Comparison::new(&engine, Operation::Add, Depth::Quick);
        comparison.compare("two values".into(), |asked| {
            vec![if asked.name() == engine.name() { actual } else { expected }.to_vec()]
        });
        comparison.into_result().passed()
    }

    #[test]
    fn a_value_that_is_not_finite_fails_on_either_side() {
        assert!(passes([1.0, 2.0], [1.0, 2.0]));
        for bad in [f32::INFINITY, f32::NEG_INFINITY, f32::NAN] {
            assert!(!passes([1.0, 2.0], [1.0, bad]), "{bad} in the reference");
            assert!(!passes([1.0, bad], [1.0, 2.0]), "{bad} in the engine");
            assert!(!passes([1.0, bad], [1.0, bad]), "{bad} in both");
        }
    }
}
