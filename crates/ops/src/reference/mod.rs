//! Every operation in plain burn operations, in f32, differentiated by burn: the oracle.

mod weights;

use burn::tensor::{Bool, Device, Int, Tensor, TensorData, activation};

use crate::{
    Activation, AdamW, Backend, Columns, Frozen, HeadNorms, Heads, KvCache, Layout, Lineage, Lora, Moments,
    Norm, Ops, Recomputable, Rotation, sampling::gumbel_noise,
};
use weights::expand;

pub(crate) struct Reference;

impl Reference {
    fn indices(&self, values: &[u32]) -> Tensor<1, Int> {
        let values: Vec<i64> = values.iter().map(|&value| value.into()).collect();
        Tensor::from_data(values.as_slice(), &self.device())
    }

    /// One value for each (row, column), computed on the host.
    fn tabulate<T: burn::tensor::Element>(
        [rows, cols]: [usize; 2],
        f: impl Fn(usize, usize) -> T,
    ) -> TensorData {
        TensorData::new((0..rows * cols).map(|i| f(i / cols, i % cols)).collect(), [rows, cols])
    }
}

fn head(qkv: &Tensor<2>, heads: Heads, index: usize) -> Tensor<2> {
    qkv.clone().narrow(1, index * heads.size, heads.size)
}

fn halves(x: Tensor<2>) -> (Tensor<2>, Tensor<2>) {
    let half = x.dims()[1] / 2;
    (x.clone().narrow(1, 0, half), x.narrow(1, half, half))
}

impl Ops for Reference {
    fn name(&self) -> String {
        "cpu (reference, f32)".into()
    }

    fn backend(&self) -> Backend {
        Backend::Cpu
    }

    fn device(&self) -> Device {
        Device::flex()
    }

    fn embed(&self, table: &Frozen, ids: &[u32], scale: f32) -> Tensor<2> {
        self.select(expand(table), ids) * scale
    }

    fn linear(&self, x: Recomputable, projections: &[Frozen], lora: Option<Lora>) -> Tensor<2> {
        let x = x.into_tensor();
        let mut first_output = 0;
        let outputs = projections.iter().enumerate().map(|(index, projection)| {
            let base = x.clone().matmul(expand(projection).transpose());
            let Some(lora) = &lora else { return base };
            let rank = lora.b.dims()[1];
            let a = lora.a.clone().narrow(0, index * rank, rank);
            let b = lora.b.clone().narrow(0, first_output, projection.rows);
            first_output += projection.rows;
            let mask = Self::tabulate(x.dims(), |token, column| {
                lora.dropout.as_ref().map_or(1.0, |dropout| dropout.mask(index, token).factor(column as u32))
            });
            let dropped = x.clone() * Tensor::from_data(mask, &self.device());
            base + dropped.matmul(a.transpose()).matmul(b.transpose()) * lora.scale
        });
        Tensor::cat(outputs.collect(), 1)
    }

    fn rms_norm(&self, x: Tensor<2>, norm: &Norm) -> Recomputable {
        let rms = (x.clone().square().mean_dim(1) + norm.epsilon).sqrt();
        (x / rms * norm.weight.clone()).into()
    }

    fn add(&self, x: Tensor<2>, y: Tensor<2>) -> Tensor<2> {
        x + y
    }

    fn scale(&self, x: Tensor<2>, factor: f32) -> Tensor<2> {
        x * factor
    }

    fn rope(
        &self,
        qkv: Tensor<2>,
        heads: Heads,
        norms: Option<&HeadNorms>,
        rotation: &Rotation,
    ) -> Tensor<2> {
        let rotated = (0..heads.query + 2 * heads.key_value).map(|index| {
            let mut x = head(&qkv, heads, index);
            if index >= heads.query + heads.key_value {
                let Some(HeadNorms { key, values: true, .. }) = norms else { return x };
                return self.rms_norm(x, &Norm { weight: key.weight.ones_like(), ..*key }).into_tensor();
            }
            if let Some(HeadNorms { query, key, .. }) = norms {
                x = self.rms_norm(x, if index < heads.query { query } else { key }).into_tensor();
            }
            let (left, right) = halves(x);
            let Rotation { cos, sin } = rotation.clone();
            let turned = left.clone() * cos.clone() - right.clone() * sin.clone();
            Tensor::cat(vec![turned, right * cos + left * sin], 1)
        });
        Tensor::cat(rotated.collect(), 1)
    }

    fn attention(
        &self,
        qkv: Tensor<2>,
        heads: Heads,
        layout: &Layout,
        window: Option<usize>,
        scale: f32,
    ) -> Recomputable {
        let hidden = Self::tabulate([layout.tokens(); 2], |query, key| !layout.sees(query, key, window));
        let hidden = Tensor::<2, Bool>::from_data(hidden, &self.device());
        let outputs = (0..heads.query).map(|index| {
            let key = heads.query + index / (heads.query / heads.key_value);
            let scores = head(&qkv, heads, index).matmul(head(&qkv, heads, key).transpose()) * scale;
            let weights = activation::softmax(scores.mask_fill(hidden.clone(), f32::NEG_INFINITY), 1);
            weights.matmul(head(&qkv, heads, key + heads.key_value))
        });
        Tensor::cat(outputs.collect(), 1).into()
    }

    fn append_kv(&self, qkv: &Tensor<2>, cache: &mut KvCache, lineage: &Lineage) {
        cache.assert_fits(qkv, lineage);
        let (width, mut stored) = (cache.width(), cache.values.take().expect("the cache has its values"));
        let new = qkv.clone().narrow(1, qkv.dims()[1] - width, width);
        for &[row, slot] in lineage.stores() {
            let (new, first) = (new.clone().narrow(0, row as usize, 1), slot as usize * width);
            stored = stored.slice_assign(first..first + width, new.flatten::<1>(0, 1));
        }
        cache.values = Some(stored);
    }

    fn cached_attention(&self, qkv: &Tensor<2>, cache: &KvCache, lineage: &Lineage, scale: f32) -> Tensor<2> {
        cache.assert_fits(qkv, lineage);
        let (heads, tokens) = (cache.heads, qkv.dims()[0]);
        let stored = cache.tensor().clone().reshape([-1, cache.width() as i64]);
        let outputs = (0..tokens).map(|token| {
            let (own, seen) =
                (qkv.clone().narrow(0, token, 1), self.select(stored.clone(), lineage.seen_by(token)));
            let outputs = (0..heads.query).map(|index| {
                let key = index / (heads.query / heads.key_value);
                let scores = head(&own, heads, index).matmul(head(&seen, heads, key).transpose()) * scale;
                activation::softmax(scores, 1).matmul(head(&seen, heads, key + heads.key_value))
            });
            Tensor::cat(outputs.collect(), 1)
        });
        Tensor::cat(outputs.collect(), 0)
    }

    fn logits(&self, hidden: Tensor<2>, head: &Frozen) -> Tensor<2> {
        hidden.matmul(expand(head).transpose())
    }

    fn sample(&self, logits: Tensor<2>, temperature: f32, keys: &[u32]) -> Vec<u32> {
        let noise = Self::tabulate(logits.dims(), |row, id| temperature * gumbel_noise(keys[row], id as u32));
        let vocabulary = logits.dims()[1];
        let scores = Vec::from_iter((logits + Tensor::from_data(noise, &self.device())).into_data().iter());
        let first_best = |scores: &[f32]| {
            (0..vocabulary).fold(0, |best, id| if scores[id] > scores[best] { id } else { best }) as u32
        };
        scores.chunks(vocabulary).map(first_best).collect()
    }

    fn gated(&self, gate_up: Tensor<2>, kind: Activation) -> Recomputable {
        let (gate, up) = halves(gate_up);
        let activated = match kind {
            Activation::Silu => activation::silu(gate),
            Activation::GeluTanh => activation::gelu_approximate(gate),
        };
        (activated * up).into()
    }

    fn select(&self, x: Tensor<2>, rows: &[u32]) -> Tensor<2> {
        x.select(0, self.indices(rows))
    }

    fn join_columns(&self, left: Columns, right: Columns) -> Tensor<2> {
        Tensor::cat(
            [left, right].map(|Columns { of, range }| of.narrow(1, range.start, range.len())).into(),
            1,
        )
    }

    fn log_probs(
        &self,
        hidden: Tensor<2>,
        head: &Frozen,
        soft_cap: Option<f32>,
        targets: &[u32],
    ) -> Tensor<2> {
        let mut logits = hidden.matmul(expand(head).transpose());
        if let Some(cap) = soft_cap {
            logits = (logits / cap).tanh() * cap;
        }
        let log_probabilities = activation::log_softmax(logits, 1);
        log_probabilities.gather(1, self.indices(targets).unsqueeze_dim(1))
    }

    fn global_norm(&self, tensors: &[Tensor<2>]) -> f32 {
        tensors.iter().map(|tensor| tensor.clone().square().sum().into_scalar::<f32>()).sum::<f32>().sqrt()
    }

    fn adamw(
        &self,
        step: &AdamW,
        weights: &mut [Tensor<2>],
        gradients: &[Tensor<2>],
        moments: &mut [Moments],
    ) {
        let ([beta1, beta2], [correction1, correction2]) = (AdamW::BETAS, step.corrections());
        for ((weight, gradient), Moments { first, second }) in weights.iter_mut().zip(gradients).zip(moments)
        {
            let gradient = gradient.clone() * step.gradient_scale;
            *first = first.clone() * beta1 + gradient.clone() * (1.0 - beta1);
            *second = second.clone() * beta2 + gradient.square() * (1.0 - beta2);
            let direction =
                first.clone() / correction1 / ((second.clone() / correction2).sqrt() + AdamW::EPSILON);
            *weight = weight.clone() * (1.0 - step.lr * step.weight_decay) - direction * step.lr;
        }
    }
}
