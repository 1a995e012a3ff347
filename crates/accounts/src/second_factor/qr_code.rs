//! A QR code (ISO/IEC 18004) as a path for an inline SVG, so that no URL gives it away.

use pepsi_operation::Failure;
use qrcode::Color;
use serde::Serialize;
use utoipa::ToSchema;

/// The light modules around the code, which a scanner needs.
const MARGIN: usize = 4;

#[derive(Serialize, ToSchema)]
pub struct QrCode {
    /// The side of the square, in modules.
    size: usize,
    /// The dark modules, as the `d` of an SVG path.
    path: String,
}

impl QrCode {
    pub fn of(text: &str) -> Result<Self, Failure> {
        let code = qrcode::QrCode::new(text).map_err(Failure::internal)?;
        let mut path = String::new();
        for y in 0..code.width() {
            for x in (0..code.width()).filter(|&x| code[(x, y)] == Color::Dark) {
                path += &format!("M{} {}h1v1h-1z", x + MARGIN, y + MARGIN);
            }
        }
        Ok(Self { size: code.width() + 2 * MARGIN, path })
    }
}
