//! One decoder layer on the device, built as the architecture describes it.

use std::slice;

use burn::tensor::{Device, Tensor};
use tooltune_ops::{
    Activation, Columns, Engine, Frozen, HeadNorms, Heads, LinearInput, Nf4, Norm, Recomputable, Residual,
    Rotation, Skip,
};
use tooltune_weights::{
    Attention, Base, Bf16Matrix, Checkpoint, Matrix, NF4_LEVELS, Norm as Role, Projection, Result, Weight,
    nested_levels,
};

use crate::adapters::Group;

pub(crate) struct Layer {
    /// Each group's frozen matrices, in the order of [`Group::ALL`].
    projections: Vec<Vec<Frozen>>,
    /// One row, for queries, keys and values together.
    qkv_bias: Option<Frozen>,
    values_are_keys: bool,
    heads: Heads,
    activation: Activation,
    before_attention: Norm,
    head_norms: Option<HeadNorms>,
    after_attention: Option<Norm>,
    before_mlp: Norm,
    after_mlp: Option<Norm>,
    input_branch: Option<InputBranch>,
    output_scale: Option<f32>,
}

/// What gates a layer's own input by the residual stream, and adds it to that.
struct InputBranch {
    gate: Frozen,
    projection: Frozen,
    norm: Norm,
}

/// What the first half of a layer takes beside the residual stream.
pub(crate) struct Context<'a> {
    pub rotation: &'a Rotation,
    /// The only tokens whose output is needed.
    pub wanted: Option<&'a [u32]>,
    /// For a layer that takes an earlier one's keys and values.
    pub shared: Option<SharedKeys<'a>>,
}

pub(crate) struct SharedKeys<'a> {
    /// The earlier layer's rotated queries, keys and values.
    pub qkv: Tensor<2>,
    /// Where the stream has only the wanted tokens: the row of it that stands for each of all tokens.
    pub stand_ins: Option<&'a [u32]>,
}

impl Layer {
    pub(crate) fn load(checkpoint: &Checkpoint, index: usize, base: Base, device: &Device) -> Result<Self> {
        let architecture = checkpoint.architecture();
        let layer = &architecture.layers[index];
        let group = |group: Group| {
            let matrices =
                group.projections(layer).iter().map(|&which| checkpoint.projection(index, which, base));
            matrices.map(|matrix| Ok(freeze(matrix?, device))).collect()
        };
        let norm = |which| {
            checkpoint.norm(index, which).map(|gain| Norm::new(gain, architecture.rms_norm_eps, device))
        };
        let optional_norm = |which| layer.has(which).then(|| norm(which)).transpose();
        let values = |weight| checkpoint.bf16_matrix(weight).map(|matrix| matrix.values);
        let matrix =
            |weight| checkpoint.bf16_matrix(weight).map(|matrix| freeze(Matrix::Bf16(matrix), device));
        let qkv_bias = || -> Result<_> {
            let row = Weight::qkv_biases(index).into_iter().map(values).collect::<Result<Vec<_>>>()?.concat();
            Ok(Frozen::bf16([1, row.len()], row, device))
        };
        let head_norms = |query: Norm| -> Result<_> {
            let key = optional_norm(Role::K)?.unwrap_or(query.clone());
            Ok(HeadNorms { query, key, values: layer.value_norm })
        };
        let input_branch = |norm| -> Result<_> {
            let [gate, projection] = [Weight::InputGate(index), Weight::InputProjection(index)].map(matrix);
            Ok(InputBranch { gate: gate?, projection: projection?, norm })
        };
        let output_scale = layer.output_scale.then(|| values(Weight::OutputScale(index))).transpose()?;
        Ok(Self {
            projections: Group::ALL.into_iter().map(group).collect::<Result<_>>()?,
            qkv_bias: layer.qkv_bias.then(qkv_bias).transpose()?,
            values_are_keys: layer.projects(Projection::K) && !layer.projects(Projection::V),
            heads: heads(&layer.attention),
            activation: match layer.mlp.activation {
                tooltune_weights::Activation::Silu => Activation::Silu,
                tooltune_weights::Activation::GeluTanh => Activation::GeluTanh,
            },
            before_attention: norm(Role::PreAttention)?,
            head_norms: optional_norm(Role::Q)?.map(head_norms).transpose()?,
            after_attention: optional_norm(Role::PostAttention)?,
            before_mlp: norm(Role::PreMlp)?,
            after_mlp: optional_norm(Role::PostMlp)?,
            input_branch: optional_norm(Role::PostPerLayerInput)?.map(input_branch).transpose()?,
            output_scale: output_scale.map(|scale| scale[0].to_f32()),
        })
    }

    /// Replaces the NF4 projections by their values in bf16, so that no product has to expand them.
    pub(crate) fn expand_weights(&mut self, engine: &Engine) {
        self.projections.iter_mut().flatten().for_each(|matrix| *matrix = matrix.expanded(engine));
    }

    /// The first half of the layer. `x` is `[tokens, hidden]`. The result has only the rows that are wanted.
    ///
    /// `linear` applies a group's frozen matrices, and its adapters.
    pub(crate) fn attention(
        &self,
        ops: &Engine,
        x: Residual,
        context: Context,
        attend: impl FnOnce(Tensor<2>) -> Recomputable,
        mut linear: impl FnMut(Group, LinearInput, &[Frozen]) -> Tensor<2>,
    ) -> Residual {
        let mut linear = |group, x| linear(group, LinearInput::Plain(x), &self.projections[group as usize]);
        let Context { rotation, wanted, shared } = context;
        let has_all_tokens = shared.as_ref().is_none_or(|shared| shared.stand_ins.is_none());
        let (skip, normed) = match wanted.filter(|_| has_all_tokens) {
            None => ops.residual_norm(x, &self.before_attention),
            Some(rows) => {
                let x = ops.residual_sum(x);
                (Skip::from(ops.select(x.clone(), rows)), ops.rms_norm(x, &self.before_attention))
            }
        };
        let attended = attend(self.rotated_qkv(ops, linear(Group::Qkv, normed), rotation, shared));
        let attended = match wanted {
            Some(rows) => ops.select(attended.into_tensor(), rows).into(),
            None => attended,
        };
        skip.plus(linear(Group::Output, attended), self.after_attention.as_ref())
    }

    /// The queries, keys and values of all tokens, given what the layer projects.
    fn rotated_qkv(
        &self,
        ops: &Engine,
        mut projected: Tensor<2>,
        rotation: &Rotation,
        shared: Option<SharedKeys>,
    ) -> Tensor<2> {
        let (heads, norms) = (self.heads, self.head_norms.as_ref());
        let [tokens, width] = projected.dims();
        let first_key = heads.query * heads.size;
        if let Some(SharedKeys { qkv, stand_ins }) = shared {
            if let Some(rows) = stand_ins {
                projected = ops.select(projected, rows);
            }
            let queries = ops.rope(projected, Heads { key_value: 0, ..heads }, norms, rotation);
            return ops
                .join_columns(queries.into(), Columns { of: qkv, range: first_key..heads.qkv_width() });
        }
        if let Some(bias) = &self.qkv_bias {
            projected = ops.add(projected, ops.embed(bias, &vec![0; tokens], 1.0));
        }
        if self.values_are_keys {
            projected = ops
                .join_columns(projected.clone().into(), Columns { of: projected, range: first_key..width });
        }
        ops.rope(projected, heads, norms, rotation)
    }

    /// The second half of the layer, which treats each token alone. `own_input` makes the per-layer input.
    pub(crate) fn mlp(
        &self,
        ops: &Engine,
        x: Residual,
        own_input: impl FnOnce() -> Tensor<2>,
        mut linear: impl FnMut(Group, LinearInput, &[Frozen]) -> Tensor<2>,
    ) -> Residual {
        let mut linear = |group, x| linear(group, x, &self.projections[group as usize]);
        let (skip, normed) = ops.residual_norm(x, &self.before_mlp);
        let gate_up = linear(Group::GateUp, LinearInput::Plain(normed));
        let mut x = skip
            .plus(linear(Group::Down, LinearInput::Gated(gate_up, self.activation)), self.after_mlp.as_ref());
        if let Some(InputBranch { gate, projection, norm }) = &self.input_branch {
            let stream = ops.residual_sum(x);
            let gate = ops.linear(stream.clone().into(), slice::from_ref(gate), None);
            let gated =
                LinearInput::Gated(ops.join_columns(gate.into(), own_input().into()), self.activation);
            x = Skip::from(stream)
                .plus(ops.fused_linear(gated, slice::from_ref(projection), None, None), Some(norm));
        }
        match self.output_scale {
            Some(scale) => ops.scale(ops.residual_sum(x), scale).into(),
            None => x,
        }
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
