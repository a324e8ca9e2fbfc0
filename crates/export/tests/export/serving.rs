use tooltune_export::{CacheType, Quant, Serving};
use tooltune_weights::Architecture;

#[test]
fn the_27b_needs_four_bits_and_at_long_contexts_a_smaller_cache() {
    let architecture = Architecture::shape("gemma3-27b").unwrap();
    let fit =
        |quant: Quant, context| Serving::within_24_gb(&architecture, quant.bytes(&architecture), context);
    assert_eq!(fit(Quant::Q8_0, 8192), None);
    assert_eq!(
        fit(Quant::Q4KM, 8192),
        Some(Serving::plain(&architecture, Quant::Q4KM.bytes(&architecture), 8192))
    );
    let long = fit(Quant::Q4KM, 98_304).unwrap();
    assert_eq!((long.context, long.flash_attention, long.cache_type), (98_304, true, CacheType::Q8_0));
}
