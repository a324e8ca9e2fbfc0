//! The values of `lora.targets`.

use serde::{Deserialize, Deserializer};
use tooltune_weights::Projection;

/// PEFT's names, in the order of [`Projection::ALL`].
const NAMES: [&str; 7] = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"];
const GROUPS: [(&str, &[&str]); 3] =
    [("attention", NAMES.split_at(4).0), ("mlp", NAMES.split_at(4).1), ("all-linear", &NAMES)];

/// The projections that `given` names, alone or by their groups. `None` for an unknown name, or for none.
pub(super) fn canonical(given: &[&str]) -> Option<Vec<&'static str>> {
    let known = || NAMES.iter().map(|name| (*name, std::slice::from_ref(name))).chain(GROUPS);
    let members = |given: &&str| Some(known().find(|(name, _)| name.eq_ignore_ascii_case(given.trim()))?.1);
    let members = given.iter().map(members).collect::<Option<Vec<_>>>()?.concat();
    (!members.is_empty()).then(|| NAMES.into_iter().filter(|name| members.contains(name)).collect())
}

pub(super) fn listed() -> String {
    Vec::from_iter(NAMES.into_iter().chain(GROUPS.map(|(name, _)| name))).join(", ")
}

/// Reads what [`canonical`] gave.
pub(super) fn projections<'de, D: Deserializer<'de>>(list: D) -> Result<Vec<Projection>, D::Error> {
    let given = Vec::<String>::deserialize(list)?;
    let named =
        Projection::ALL.into_iter().zip(NAMES).filter(|(_, name)| given.iter().any(|given| given == name));
    Ok(named.map(|(projection, _)| projection).collect())
}
