//! A binary of its own, since it counts every allocation of the process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};
use tooltune_chat::Format;
use tooltune_export::{Options, Quant, Tuning, export_gguf};
use tooltune_files::{Batch, write_file};
use tooltune_weights::{Adapter, Architecture, Base, BuiltIn, Checkpoint, LoraPair, Projection, read_json};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises about `layout` are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `pointer` came from `System.alloc` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn peak_memory_is_bounded_by_the_largest_projection_however_large_the_embedding() {
    let (hidden, intermediate, vocabulary) = (1024, 6144, 24_576);
    let dir = tempfile::tempdir().unwrap();
    let model_dir = dir.path();
    BuiltIn::named("tiny-gemma3").unwrap().write(model_dir).unwrap();
    let mut json: Value = read_json(&model_dir.join("config.json")).unwrap();
    for (key, size) in [
        ("hidden_size", hidden),
        ("intermediate_size", intermediate),
        ("vocab_size", vocabulary),
        ("num_hidden_layers", 2),
    ] {
        json[key] = json!(size);
    }
    write_file(&model_dir.join("config.json"), json.to_string().as_bytes()).unwrap();
    let config = Architecture::from_dir(model_dir).unwrap();
    Checkpoint::random(config.clone(), 0).write_weights(model_dir).unwrap();
    let pairs = Projection::ALL.map(|projection| {
        let (outputs, inputs) = config.projection_shape(0, projection);
        LoraPair { a: vec![0.01; inputs], b: vec![0.01; outputs] }
    });
    Adapter { r: 1, alpha: 1.0, dropout: 0.0, layers: vec![pairs; 2] }
        .save(model_dir, &config, "base")
        .unwrap();

    // Each thread holds a few blocks, so the bound is for a stated number of them.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    for (base, quant) in [(Base::Nf4, Quant::F32), (Base::Bf16, Quant::Q8_0)] {
        let options = Options {
            model_dir,
            model_id: "base",
            tuning: Some(Tuning { adapter_dir: model_dir, base, step: None, id: "0123" }),
            prompting: Format::GEMMA.into(),
            quants: &[quant],
            num_ctx: 4096,
            temperature: 0.0,
        };
        let before = LIVE.load(Relaxed);
        PEAK.store(before, Relaxed);
        let written = pool
            .install(|| export_gguf(&options, &mut Batch::new(model_dir, false), |_, _| {}))
            .unwrap()
            .files[0]
            .bytes as usize;
        let peak = PEAK.load(Relaxed) - before;
        let largest_projection = hidden * intermediate * size_of::<half::bf16>();
        println!("{base:?} to {quant}: {peak} bytes at the peak, {written} written");
        assert!(peak < largest_projection && written > 5 * largest_projection);
    }
}
