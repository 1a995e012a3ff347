//! Headless Chromium, driven over WebDriver. It resolves no name, so it reaches only 127.0.0.1.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs};

use anyhow::{Context, ensure};
use data_encoding::BASE64;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Fetch, Process, ReservedPort, TestResult, program, wait_for};

const FLAGS: &[&str] = &[
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1000,900",
];

const AXE_FAULTS: &str = "axe.run({ iframes: false, resultTypes: ['violations'] }).then(result => [
    ...result.violations.flatMap(it => it.nodes.map(node => `${it.id}: ${node.html} ${node.failureSummary}`)),
    ...(document.documentElement.scrollWidth > WIDTH ? ['it is wider than the screen'] : [])])";

/// Elements are named by CSS selectors, and waited for.
pub struct Browser {
    address: SocketAddr,
    /// The path that commands go to.
    session: String,
    is_phone: AtomicBool,
    _driver: Process,
    folder: TempDir,
}

impl Browser {
    /// The key End, for [`Browser::press`].
    pub const END: char = '\u{E010}';

    pub fn start() -> TestResult<Self> {
        let (folder, port) = (TempDir::with_prefix("pepsi-browser.")?, ReservedPort::new()?);
        let mut driver = program("chromedriver")?;
        driver.arg(format!("--port={}", port.port())).env("HOME", folder.path());
        let (_driver, _) = Process::start(&mut driver, "started successfully")?;
        let mut browser = Self {
            address: port.address(),
            session: "/session".into(),
            is_phone: false.into(),
            _driver,
            folder,
        };

        let mut args: Vec<_> = FLAGS.iter().map(ToString::to_string).collect();
        args.push(format!("--user-data-dir={}", browser.folder.path().join("profile").display()));
        // Its sandbox does not work for root.
        args.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".into()));
        let options = json!({ "binary": chromium()?, "args": args });
        let wanted = json!({ "goog:chromeOptions": options, "acceptInsecureCerts": true, "timeouts": { "implicit": 60_000, "script": 120_000 } });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }))?;
        browser.session += &format!("/{}", session["sessionId"].as_str().context("no session")?);
        // Headless, it ignores the preference for this folder.
        let params = json!({ "behavior": "allow", "downloadPath": browser.folder.path() });
        let command = json!({ "cmd": "Browser.setDownloadBehavior", "params": params });
        browser.post("/goog/cdp/execute", command)?;
        Ok(browser)
    }

    pub fn open(&self, url: &str) -> TestResult {
        self.post("/url", json!({ "url": url })).map(drop)
    }

    pub fn click(&self, selector: &str) -> TestResult {
        self.post(&format!("{}/click", self.settled_element(selector)?), json!({})).map(drop)
    }

    /// Two taps on one spot, 200 ms apart, whatever is there by the second.
    pub fn double_tap(&self, selector: &str) -> TestResult {
        self.settled_element(selector)?;
        let spot = self.evaluate(&format!(
            "(it => {{ it.scrollIntoView({{ block: 'center' }}); const box = it.getBoundingClientRect();
                return [box.x + box.width / 2, box.y + box.height / 2].map(Math.round)
             }})(document.querySelector({}))",
            json!(selector)
        ))?;
        let [down, up] = ["pointerDown", "pointerUp"].map(|it| json!({ "type": it, "button": 0 }));
        let to_spot = json!({ "type": "pointerMove", "x": spot[0], "y": spot[1] });
        let actions = json!([to_spot, down, up, { "type": "pause", "duration": 200 }, down, up]);
        self.act(json!({ "type": "pointer", "id": "finger", "actions": actions }))
    }

    /// Sends keys to whatever has the focus. `\t` is Tab, and `\n` is Enter.
    pub fn press(&self, keys: &str) -> TestResult {
        let keys = keys.replace('\t', "\u{E004}").replace('\n', "\u{E007}");
        let stroke = |key| ["keyDown", "keyUp"].map(|it| json!({ "type": it, "value": key }));
        let actions = Vec::from_iter(keys.chars().flat_map(stroke));
        self.act(json!({ "type": "key", "id": "keyboard", "actions": actions }))
    }

    pub fn text_in_frame(&self, selector: &str) -> TestResult<String> {
        let frame = self.post("/element", json!({ "using": "css selector", "value": selector }))?;
        self.post("/frame", json!({ "id": frame }))?;
        let text = self.text("body");
        self.post("/frame/parent", json!({}))?;
        text
    }

    /// Fails if axe-core finds a fault, or the page is wider than the screen, on a light desktop or a
    /// dark phone. It takes a [`Browser::screenshot`] of each width in each colour.
    pub fn check_page(&self, name: &str) -> TestResult {
        let axe = env::var_os("PEPSI_AXE").context("PEPSI_AXE is not set; use scripts/test")?;
        self.post("/execute/sync", json!({ "script": fs::read_to_string(axe)?, "args": [] }))?;
        for (width, colours) in [(1280, "dark"), (360, "light"), (1280, "light"), (360, "dark")] {
            self.emulate(width, colours)?;
            self.screenshot(&format!("{name}-{width}-{colours}"))?;
            if (width == 360) == (colours == "dark") {
                let faults = self.evaluate(&AXE_FAULTS.replace("WIDTH", &width.to_string()))?;
                ensure!(faults == json!([]), "{name}, {width} pixels wide: {faults:#}");
            }
        }
        if self.is_phone.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.devtools("Emulation.clearDeviceMetricsOverride", json!({}))?;
        self.devtools("Emulation.setEmulatedMedia", json!({ "features": [] }))
    }

    pub fn type_into(&self, selector: &str, text: &str) -> TestResult {
        self.post(&format!("{}/value", self.element(selector)?), json!({ "text": text })).map(drop)
    }

    /// What a person sees of an element.
    pub fn text(&self, selector: &str) -> TestResult<String> {
        self.read(&format!("{}/text", self.element(selector)?))
    }

    /// Runs a JavaScript expression, which the page's own policy does not hinder.
    pub fn evaluate(&self, expression: &str) -> TestResult<Value> {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Waits for a download to be saved under `name`.
    pub fn downloaded(&self, name: &str) -> TestResult<Vec<u8>> {
        let read = || fs::read(self.folder.path().join(name)).ok().filter(|it| !it.is_empty());
        let names =
            || fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|it| it.file_name());
        wait_for("the download", || Ok(read()))
            .with_context(|| format!("there are only {:?}", Vec::from_iter(names())))
    }

    /// From now on pages go without their script.
    pub fn block_script(&self) -> TestResult {
        self.devtools("Network.enable", json!({}))?;
        self.devtools("Network.setBlockedURLs", json!({ "urls": ["*/script.js"] }))
    }

    /// From now on it is a small phone, set to dark colours.
    pub fn become_phone(&self) -> TestResult {
        self.is_phone.store(true, Ordering::Relaxed);
        self.emulate(360, "dark")
    }

    /// Saves the whole page as `NAME.png` in the folder `PEPSI_SCREENSHOTS`, if that is set.
    pub fn screenshot(&self, name: &str) -> TestResult {
        let Some(folder) = env::var_os("PEPSI_SCREENSHOTS").map(PathBuf::from) else {
            return Ok(());
        };
        let size = self.evaluate("[innerWidth, document.documentElement.scrollHeight]")?;
        let clip = json!({ "x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1 });
        let params = json!({ "clip": clip, "captureBeyondViewport": true });
        let command = json!({ "cmd": "Page.captureScreenshot", "params": params });
        let shot = self.post("/goog/cdp/execute", command)?;
        let picture = BASE64.decode(shot["data"].as_str().unwrap_or_default().as_bytes())?;
        Ok(fs::write(folder.join(name).with_extension("png"), picture)?)
    }

    fn emulate(&self, width: u32, colours: &str) -> TestResult {
        let screen =
            json!({ "width": width, "height": 900, "deviceScaleFactor": 1, "mobile": width < 600 });
        self.devtools("Emulation.setDeviceMetricsOverride", screen)?;
        let media = json!({ "features": [{ "name": "prefers-color-scheme", "value": colours }] });
        self.devtools("Emulation.setEmulatedMedia", media)
    }

    fn devtools(&self, command: &str, params: Value) -> TestResult {
        self.post("/goog/cdp/execute", json!({ "cmd": command, "params": params })).map(drop)
    }

    fn act(&self, source: Value) -> TestResult {
        self.post("/actions", json!({ "actions": [source] })).map(drop)
    }

    /// Just after a post, pages ignore taps.
    fn settled_element(&self, selector: &str) -> TestResult<String> {
        self.element(&format!("html:not([data-settling]) :is({selector})"))
    }

    fn element(&self, selector: &str) -> TestResult<String> {
        let found = self.post("/element", json!({ "using": "css selector", "value": selector }))?;
        let id = found.as_object().and_then(|found| found.values().next()?.as_str());
        Ok(format!("/element/{}", id.context("no element id")?))
    }

    fn read(&self, path: &str) -> TestResult<String> {
        Ok(serde_json::from_value(self.command("GET", path, "")?)?)
    }

    fn post(&self, path: &str, body: Value) -> TestResult<Value> {
        self.command("POST", path, &body.to_string())
    }

    fn command(&self, method: &str, path: &str, body: &str) -> TestResult<Value> {
        let request = format!("{method} {}{path}", self.session);
        let answer = Fetch::connect(self.address)?.send(&request, &[], body)?;
        let value = serde_json::from_slice::<Value>(&answer.body)?["value"].take();
        ensure!(answer.status == 200, "{request} {body}: {}", value["message"]);
        Ok(value)
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.command("DELETE", "", "");
    }
}

/// Debian's `chromium` is a script that finds the program only where a package would install it.
fn chromium() -> TestResult<PathBuf> {
    let on_path = PathBuf::from(program("chromium")?.get_program());
    let real = on_path.with_file_name("../lib/chromium/chromium");
    Ok(real.canonicalize().unwrap_or(on_path))
}
