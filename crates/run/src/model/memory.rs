//! The memory that a run may take, and the plan that keeps within it.

use anyhow::{Result, bail};
use sysinfo::System;
use tooltune_model::{Backend, Engine, KeptProducts, Limits, Plan, RowSize, Strategy, Workload};
use tooltune_ops::{DeviceInfo, FreeMemory};
use tooltune_weights::Architecture;

use crate::config::Config;
use crate::host::Host;
use crate::hyperparameters;
use crate::text::{bytes, count};

const MIB: u64 = 1 << 20;
/// Memory left free for a desktop. A card keeps more: the CUDA context is counted as used, and again by the plan.
const ROOM_ON_A_CARD: u64 = 256 * MIB;
/// Under WSL2 a card can be full well before its driver says so, and then it spills to the host and slows down.
const ROOM_UNDER_WSL: u64 = 1536 * MIB;
const USUAL_CARD_TOTAL: u64 = 24 * 1024 * MIB;
const ROOM_ON_THE_HOST: u64 = 1024 * MIB;

/// The device that a plan is for.
pub struct Target {
    pub backend: Backend,
    pub limits: Limits,
    /// Whether the run has a preference stage, whose reference needs room too.
    pub has_reference: bool,
}

impl Target {
    pub fn of(config: &Config, engine: &Engine) -> Self {
        let device = engine.describe();
        let free = match device.free_memory {
            FreeMemory::Host => None,
            FreeMemory::Measured(free) => Some(free.saturating_sub(room_on_a_card())),
            FreeMemory::Assumed(free) => Some(free),
        };
        Self::new(config, device.backend, free, device.largest_buffer)
    }

    /// A 24 GB CUDA card, for planning on a machine that has none.
    pub fn usual_card(config: &Config) -> Self {
        let card = config.train.memory_limit.map_or(0, |limit| limit.0).max(USUAL_CARD_TOTAL);
        Self::new(
            config,
            Backend::Cuda,
            Some(FreeMemory::USUAL_CARD_BYTES),
            DeviceInfo::largest_cuda_buffer(card),
        )
    }

    fn new(config: &Config, backend: Backend, free_on_device: Option<u64>, buffer: u64) -> Self {
        let host = usable_host_memory();
        let device = config.train.memory_limit.map(|limit| limit.0).or(free_on_device).unwrap_or(host);
        Self { backend, limits: Limits { device, host, buffer }, has_reference: false }
    }

    pub fn plan(&self, config: &Config, model: &Architecture, row: RowSize) -> Plan {
        let workload = Workload {
            architecture: model.clone(),
            base: hyperparameters::base(config, model),
            rank: config.lora.r,
            has_reference: self.has_reference,
            backend: self.backend,
            precision: config.train.precision.into(),
            row,
        };
        workload.plan(self.limits)
    }

    /// Notes how the plan fits, or fails if it does not.
    pub fn admit(&self, plan: &Plan, host: &Host) -> Result<()> {
        if !plan.fits {
            bail!("{}", self.shortfall(plan));
        }
        let [peak, limit] = [plan.parts.peak(), self.limits.device].map(bytes);
        host.note(format_args!("Memory: {peak} of {limit}; {}", describe(plan)));
        Ok(())
    }

    pub fn longest_fitting(&self, plan: &Plan) -> Option<usize> {
        let workload = &plan.workload;
        workload.longest_fitting(
            self.limits,
            workload.row.tokens.max(workload.architecture.max_position_embeddings),
        )
    }

    pub fn shortfall(&self, plan: &Plan) -> String {
        let (parts, limits) = (plan.parts, self.limits);
        let need = if parts.peak() > limits.device {
            format!("{}, and the limit is {}", bytes(parts.peak()), bytes(limits.device))
        } else if plan.largest_buffer() > limits.buffer {
            format!(
                "a buffer of {}, and the card allows {}",
                bytes(plan.largest_buffer()),
                bytes(limits.buffer)
            )
        } else {
            format!("{} of host memory too, and {} is free", bytes(parts.host), bytes(limits.host))
        };
        let advice = match self.longest_fitting(plan) {
            Some(tokens) => format!(
                "The longest that fits is {tokens} tokens: lower data.max_len and data.max_example_len to that"
            ),
            None => "No length fits: take a smaller model, the nf4 base or a lower lora.r".to_owned(),
        };
        let tokens = count(plan.workload.row.tokens);
        format!(
            "a row of {tokens} tokens needs {need}. {advice}, or free memory, or raise train.memory_limit."
        )
    }
}

pub fn describe(plan: &Plan) -> String {
    let Strategy { checkpointed, kept_products, mlp_chunk, offloaded, host_embedding, expanded_weights } =
        plan.strategy;
    let layers = plan.workload.architecture.layers.len();
    let mut measures = vec![match checkpointed {
        0 => "keeps all activations".to_owned(),
        _ => format!("recomputes {checkpointed} of {layers} layers"),
    }];
    let KeptProducts { gate_up, attention, down } = kept_products;
    // A layer has four products: one for its queries, keys and values, and one for its gate and `up`.
    let kept = gate_up + 2 * attention + down;
    measures.extend((kept > 0).then(|| format!("keeps {kept} of their {} products", 4 * checkpointed)));
    measures.extend(expanded_weights.then(|| "holds the weights expanded to bf16".to_owned()));
    measures.extend(mlp_chunk.map(|tokens| format!("runs the MLP on {tokens} tokens at a time")));
    measures.extend((offloaded > 0).then(|| format!("parks {offloaded} layer inputs in host memory")));
    measures.extend(host_embedding.then(|| "keeps the embedding table in host memory".to_owned()));
    measures.join(", ")
}

fn room_on_a_card() -> u64 {
    // A container under WSL2 has its kernel, but not its variable.
    let kernel = System::kernel_version().unwrap_or_default().to_lowercase();
    let under_wsl = kernel.contains("microsoft") || std::env::var_os("WSL_DISTRO_NAME").is_some();
    if under_wsl { ROOM_UNDER_WSL } else { ROOM_ON_A_CARD }
}

fn usable_host_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    // Not the cgroup's free memory, which counts the file cache as used.
    let allowed =
        system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    let free = system.available_memory().min(allowed);
    free - ROOM_ON_THE_HOST.min(free / 4)
}
