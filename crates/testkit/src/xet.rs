//! Enough of Xet's protocol to download a file: each is one xorb of uncompressed chunks.

use serde_json::json;
use tiny_http::Response;

use crate::hub::{Reply, digest, header};

const CHUNK_BYTES: usize = 1 << 16;

pub(crate) fn hash(bytes: &[u8]) -> String {
    digest(&bytes).repeat(2)[..64].to_owned()
}

pub(crate) fn grant(hub: &str) -> Reply {
    let (url, expiry) = (format!("{hub}/xet"), u32::MAX);
    Response::from_string(json!({"accessToken": "xet", "exp": expiry, "casUrl": url}).to_string())
        .with_header(header("X-Xet-Cas-Url", &url))
        .with_header(header("X-Xet-Access-Token", "xet"))
        .with_header(header("X-Xet-Token-Expiration", &expiry.to_string()))
}

/// Answers a Xet request. `route` follows `/xet`, and `from` is the first byte that is asked for.
pub(crate) fn answer<'a>(
    hub: &str,
    route: &[&str],
    from: usize,
    mut files: impl Iterator<Item = &'a Vec<u8>>,
) -> Option<Reply> {
    let name = *route.last()?;
    let file = files.find(|file| hash(file) == name)?;
    let with_header = |chunk: &[u8]| {
        // A chunk's header: a version, the stored size, a compression scheme and the plain size.
        let size = &(chunk.len() as u32).to_le_bytes()[..3];
        [&[0], size, &[0], size, chunk].concat()
    };
    let xorb = Vec::from_iter(file.chunks(CHUNK_BYTES).flat_map(with_header));
    match route {
        ["v1", "reconstructions", _] if from >= file.len() => {
            Some(Response::from_string("").with_status_code(416))
        }
        ["v1", "reconstructions", _] => {
            let range = json!({"start": 0, "end": file.len().div_ceil(CHUNK_BYTES)});
            let place = json!({"range": range, "url": format!("{hub}/xet/xorb/{name}"), "url_range": {"start": 0, "end": xorb.len() - 1}});
            let terms = json!([{"hash": name, "unpacked_length": file.len(), "range": range}]);
            Some(Response::from_string(
                json!({"offset_into_first_range": from, "terms": terms, "fetch_info": {name: [place]}})
                    .to_string(),
            ))
        }
        ["xorb", _] => {
            let range = header("Content-Range", &format!("bytes 0-{}/{}", xorb.len() - 1, xorb.len()));
            Some(Response::from_data(xorb).with_status_code(206).with_header(range))
        }
        _ => None,
    }
}
