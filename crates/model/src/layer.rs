//! One decoder layer on the device, built as the architecture describes it.

use burn::tensor::{Device, Tensor};
use tooltune_ops::{
    Activation, Engine, Frozen, Heads, LinearInput, Nf4, Norm, Recomputable, Residual, Rotation, Skip,
};
use tooltune_weights::{
    Attention, Base, Bf16Matrix, Checkpoint, Matrix, NF4_LEVELS, Norm as Role, Result, nested_levels,
};

use crate::adapters::Group;

pub(crate) struct Layer {
    /// Each group's frozen matrices, in the order of [`Group::ALL`].
    projections: Vec<Vec<Frozen>>,
    heads: Heads,
    activation: Activation,
    before_attention: Norm,
    query_and_key: Option<[Norm; 2]>,
    after_attention: Option<Norm>,
    before_mlp: Norm,
    after_mlp: Option<Norm>,
}

impl Layer {
    pub(crate) fn load(checkpoint: &Checkpoint, index: usize, base: Base, device: &Device) -> Result<Self> {
        let architecture = checkpoint.architecture();
        let layer = &architecture.layers[index];
        let group = |group: Group| {
            let matrices = group.projections().iter().map(|&which| checkpoint.projection(index, which, base));
            matrices.map(|matrix| Ok(freeze(matrix?, device))).collect()
        };
        let norm = |which| {
            checkpoint.norm(index, which).map(|gain| Norm::new(gain, architecture.rms_norm_eps, device))
        };
        let optional_norm = |which| layer.has(which).then(|| norm(which)).transpose();
        Ok(Self {
            projections: Group::ALL.into_iter().map(group).collect::<Result<_>>()?,
            heads: heads(&layer.attention),
            activation: match layer.mlp.activation {
                tooltune_weights::Activation::Silu => Activation::Silu,
                tooltune_weights::Activation::GeluTanh => Activation::GeluTanh,
            },
            before_attention: norm(Role::PreAttention)?,
            query_and_key: if layer.qk_norm() { Some([norm(Role::Q)?, norm(Role::K)?]) } else { None },
            after_attention: optional_norm(Role::PostAttention)?,
            before_mlp: norm(Role::PreMlp)?,
            after_mlp: optional_norm(Role::PostMlp)?,
        })
    }

    /// Replaces the NF4 projections by their values in bf16, so that no product has to expand them.
    pub(crate) fn expand_weights(&mut self, engine: &Engine) {
        self.projections.iter_mut().flatten().for_each(|matrix| *matrix = matrix.expanded(engine));
    }

    /// The first half of the layer. `x` is `[tokens, hidden]`. Given `wanted`, the result has only those rows.
    ///
    /// `linear` applies a group's frozen matrices, and its adapters.
    pub(crate) fn attention(
        &self,
        ops: &Engine,
        x: Residual,
        rotation: &Rotation,
        attend: impl FnOnce(Tensor<2>) -> Recomputable,
        wanted: Option<&[u32]>,
        mut linear: impl FnMut(Group, LinearInput, &[Frozen]) -> Tensor<2>,
    ) -> Residual {
        let mut linear = |group, x| linear(group, LinearInput::Plain(x), &self.projections[group as usize]);
        let (skip, normed) = match wanted {
            None => ops.residual_norm(x, &self.before_attention),
            Some(rows) => {
                let x = ops.residual_sum(x);
                (Skip::from(ops.select(x.clone(), rows)), ops.rms_norm(x, &self.before_attention))
            }
        };
        let attended =
            attend(ops.rope(linear(Group::Qkv, normed), self.heads, self.query_and_key.as_ref(), rotation));
        let attended = match wanted {
            Some(rows) => ops.select(attended.into_tensor(), rows).into(),
            None => attended,
        };
        skip.plus(linear(Group::Output, attended), self.after_attention.as_ref())
    }

    /// The second half of the layer, which treats each token alone.
    pub(crate) fn mlp(
        &self,
        ops: &Engine,
        x: Residual,
        mut linear: impl FnMut(Group, LinearInput, &[Frozen]) -> Tensor<2>,
    ) -> Residual {
        let mut linear = |group, x| linear(group, x, &self.projections[group as usize]);
        let (skip, normed) = ops.residual_norm(x, &self.before_mlp);
        let gate_up = linear(Group::GateUp, LinearInput::Plain(normed));
        skip.plus(linear(Group::Down, LinearInput::Gated(gate_up, self.activation)), self.after_mlp.as_ref())
    }
}

pub(crate) fn heads(attention: &Attention) -> Heads {
    Heads { query: attention.heads, key_value: attention.key_value_heads, size: attention.head_dim }
}

pub(crate) fn freeze(matrix: Matrix, device: &Device) -> Frozen {
    match matrix {
        Matrix::Bf16(Bf16Matrix { rows, cols, values }) => Frozen::bf16([rows, cols], values, device),
        Matrix::Nf4(matrix) => {
            let packed = Nf4 {
                codes: matrix.codes,
                levels: NF4_LEVELS,
                scale_codes: matrix.absmax,
                scale_levels: *nested_levels(),
                group_scales: matrix.nested_absmax,
                scale_offset: matrix.nested_offset,
            };
            Frozen::nf4([matrix.rows, matrix.cols], packed, device)
        }
    }
}
