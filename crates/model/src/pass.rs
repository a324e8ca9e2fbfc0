//! The pieces of one row's forward pass, each of which can be run again.
//!
//! A token is read by others only through keys and values. So once the last layer that has those of its own has
//! attended, the pass goes on with only the tokens that predict something.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::Arc,
};

use burn::tensor::Tensor;
use tooltune_ops::{Frozen, KeptProduct, LinearInput, Lora, Recomputable, Residual, Rotation};

use crate::{
    Adapters, Model, Row, Strategy,
    adapters::Group,
    layer::{Context, SharedKeys, heads},
};

/// The adapter tensors that a piece of the graph has used, each with its index.
pub(crate) type Leaves = Vec<(usize, Tensor<2>)>;

/// The rotated queries, keys and values of the layers whose keys and values later ones take, by layer.
pub(crate) type SharedQkv = BTreeMap<usize, Tensor<2>>;

pub(crate) fn track(tensor: Tensor<2>) -> Tensor<2> {
    tensor.autodiff().require_grad()
}

/// One row's forward pass. A method that is given [`Leaves`] tracks its adapters for autodiff, and lists them there.
pub(crate) struct Pass<'a> {
    pub model: &'a Model,
    row: &'a Row,
    positions: &'a [u32],
    adapters: Option<&'a Adapters>,
    dropout_key: Option<u32>,
    /// RoPE tables by layer. Layers with equal angles use that of the first among them.
    rotations: Vec<OnceCell<Rotation>>,
    /// The products that checkpointed layers keep for their second pass, by layer and group.
    kept: RefCell<HashMap<(usize, Group), KeptProduct>>,
    pub shared: RefCell<SharedQkv>,
}

impl<'a> Pass<'a> {
    pub(crate) fn new(
        model: &'a Model,
        row: &'a Row,
        adapters: Option<&'a Adapters>,
        dropout_key: Option<u32>,
    ) -> Self {
        let positions = row.layout.position();
        let rotations = vec![OnceCell::new(); model.architecture.layers.len()];
        Self {
            model,
            row,
            positions,
            adapters,
            dropout_key,
            rotations,
            kept: RefCell::default(),
            shared: RefCell::default(),
        }
    }

    /// Sets the tokens' positions, for decoding: their ancestors are in the KV cache, and not in the row.
    pub(crate) fn at(self, positions: &'a [u32]) -> Self {
        Self { positions, ..self }
    }

    /// Has the checkpointed layers keep the products that `strategy` names.
    pub(crate) fn keeping(self, strategy: Strategy) -> Self {
        let kept =
            |layer| strategy.kept_groups(layer).map(move |group| ((layer, group), KeptProduct::default()));
        Self { kept: RefCell::new((0..strategy.checkpointed).flat_map(kept).collect()), ..self }
    }

    pub(crate) fn embed(&self) -> Tensor<2> {
        self.embedded(&self.row.ids)
    }

    fn embedded(&self, ids: &[u32]) -> Tensor<2> {
        let Model { architecture, engine, embed_tokens, .. } = self.model;
        embed_tokens.look_up(engine, ids, architecture.embedding_scale)
    }

    pub(crate) fn attention(&self, layer: usize, x: Residual, leaves: Option<&mut Leaves>) -> Residual {
        self.attention_by(layer, x, leaves, |qkv| self.attend(layer, qkv))
    }

    /// The first half of a layer, in which `attend` gets the rotated queries, keys and values.
    pub(crate) fn attention_by(
        &self,
        layer: usize,
        x: Residual,
        mut leaves: Option<&mut Leaves>,
        attend: impl FnOnce(Tensor<2>) -> Recomputable,
    ) -> Residual {
        let Model { architecture, engine, layers, .. } = self.model;
        let rotation = self.rotations[architecture.first_with_rope_of(layer)].get_or_init(|| {
            let frequencies = architecture.layers[layer].attention.inverse_frequencies();
            Rotation::new(self.positions, &frequencies, &engine.device())
        });
        let has_all_tokens = layer <= architecture.last_with_keys();
        let linear = |group, x, base: &[Frozen]| {
            let keys = match group {
                Group::Qkv if has_all_tokens => self.row.prefix_keys.clone(),
                _ => self.keys(layer, 0..self.finished(layer)),
            };
            self.linear(layer, group, x, base, self.lora(layer, group, keys, leaves.as_deref_mut()))
        };
        let stand_ins = (!has_all_tokens).then(|| self.row.stand_ins());
        let shared = architecture.layers[layer].keys_from.map(|source| SharedKeys {
            qkv: self.shared.borrow()[&source].clone(),
            stand_ins: stand_ins.as_deref(),
        });
        let attend = |qkv: Tensor<2>| {
            if architecture.shares_keys(layer) {
                self.shared.borrow_mut().insert(layer, qkv.clone());
            }
            attend(qkv)
        };
        layers[&layer].attention(
            engine,
            x,
            Context { rotation, wanted: self.wanted(layer), shared },
            attend,
            linear,
        )
    }

    /// Attention within the row.
    pub(crate) fn attend(&self, layer: usize, qkv: Tensor<2>) -> Recomputable {
        let Model { architecture, engine, .. } = self.model;
        let attention = &architecture.layers[layer].attention;
        engine.attention(qkv, heads(attention), &self.row.layout, attention.window, attention.scale)
    }

    /// The second half of a layer.
    pub(crate) fn mlp(&self, layer: usize, x: Residual, leaves: Option<&mut Leaves>) -> Residual {
        self.mlp_chunk(layer, x, 0..self.finished(layer), leaves)
    }

    /// The second half of a layer, where `x` holds only these of the `tokens` that the layer finishes.
    pub(crate) fn mlp_chunk(
        &self,
        layer: usize,
        x: Residual,
        tokens: Range<usize>,
        mut leaves: Option<&mut Leaves>,
    ) -> Residual {
        let keys = self.keys(layer, tokens.clone());
        let linear = |group, x, base: &[Frozen]| {
            self.linear(layer, group, x, base, self.lora(layer, group, keys.clone(), leaves.as_deref_mut()))
        };
        let Model { engine, per_layer_inputs, layers, .. } = self.model;
        let own_input = || {
            let ids: Vec<u32> = self.of_finished(layer, tokens, &self.row.ids).collect();
            per_layer_inputs.as_ref().expect("the model has them").of(
                engine,
                layer,
                &ids,
                self.embedded(&ids),
            )
        };
        layers[&layer].mlp(engine, x, own_input, linear)
    }

    /// A whole layer outside the autodiff graph, with its MLP run on `mlp_chunk` tokens at a time.
    pub(crate) fn untracked_layer(&self, layer: usize, x: Residual, mlp_chunk: Option<usize>) -> Residual {
        self.untracked_mlp(layer, self.attention(layer, x, None), mlp_chunk)
    }

    pub(crate) fn untracked_mlp(&self, layer: usize, x: Residual, mlp_chunk: Option<usize>) -> Residual {
        let Some(chunks) = self.chunks(layer, mlp_chunk) else { return self.mlp(layer, x, None) };
        let x = self.sum(x);
        let run = |tokens: Range<usize>| {
            self.sum(self.mlp_chunk(layer, self.rows(&x, &tokens).into(), tokens, None))
        };
        self.model.engine.concat(chunks.map(run).collect()).into()
    }

    pub(crate) fn sum(&self, x: Residual) -> Tensor<2> {
        self.model.engine.residual_sum(x)
    }

    /// A row for each prediction, given the last layer's output.
    pub(crate) fn predictors(&self, x: Tensor<2>) -> Tensor<2> {
        self.model.engine.select(x, &self.row.predictors)
    }

    /// Each label's log-probability, `[labels, 1]`, given the last layer's output.
    pub(crate) fn log_probs(&self, x: Tensor<2>) -> Tensor<2> {
        let Model { architecture, engine, norm, lm_head, .. } = self.model;
        let hidden = engine.rms_norm(self.predictors(x), norm);
        engine.log_probs(hidden.into_tensor(), lm_head, architecture.logit_soft_cap, &self.row.targets)
    }

    /// The ranges of tokens on which the layer's MLP runs, or `None` if it runs on all at once.
    pub(crate) fn chunks(
        &self,
        layer: usize,
        size: Option<usize>,
    ) -> Option<impl Iterator<Item = Range<usize>> + use<>> {
        let tokens = self.finished(layer);
        let size = size.filter(|&size| size < tokens)?;
        Some((0..tokens).step_by(size).map(move |first| first..tokens.min(first + size)))
    }

    pub(crate) fn rows(&self, x: &Tensor<2>, tokens: &Range<usize>) -> Tensor<2> {
        self.model.engine.select(x.clone(), &Vec::from_iter(tokens.start as u32..tokens.end as u32))
    }

    /// The tokens whose output the layer must compute, or `None` for all.
    fn wanted(&self, layer: usize) -> Option<&[u32]> {
        (layer >= self.model.architecture.last_with_keys()).then_some(&self.row.predicting)
    }

    /// How many tokens the layer finishes.
    fn finished(&self, layer: usize) -> usize {
        self.wanted(layer).map_or(self.row.ids.len(), <[u32]>::len)
    }

    /// The dropout keys of a range of the tokens that the layer finishes.
    fn keys(&self, layer: usize, tokens: Range<usize>) -> Arc<[u32]> {
        let keys = &self.row.prefix_keys;
        if tokens.len() == keys.len() {
            keys.clone()
        } else {
            self.of_finished(layer, tokens, keys).collect()
        }
    }

    /// Of `values`, which has one for each of the row's tokens, those of a range of the tokens that the layer finishes.
    fn of_finished(&self, layer: usize, tokens: Range<usize>, values: &[u32]) -> impl Iterator<Item = u32> {
        let wanted = self.wanted(layer);
        tokens.map(move |place| values[wanted.map_or(place, |wanted| wanted[place] as usize)])
    }

    fn linear(
        &self,
        layer: usize,
        group: Group,
        x: LinearInput,
        base: &[Frozen],
        lora: Option<Lora>,
    ) -> Tensor<2> {
        self.model.engine.fused_linear(x, base, lora, self.kept.borrow_mut().get_mut(&(layer, group)))
    }

    fn lora(
        &self,
        layer: usize,
        group: Group,
        keys: Arc<[u32]>,
        leaves: Option<&mut Leaves>,
    ) -> Option<Lora> {
        let lora = self.adapters?.lora(&self.model.architecture, layer, group, keys, self.dropout_key);
        let Some(leaves) = leaves else { return Some(lora) };
        let [a, b] = [lora.a, lora.b].map(track);
        leaves.extend((group.first_tensor(layer)..).zip([a.clone(), b.clone()]));
        Some(Lora { a, b, ..lora })
    }
}
