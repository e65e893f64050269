//! Python's simple repository protocol.

use std::fs;
use std::path::Path;

use super::archive::Archive;
use super::server::Packages;

const INSTALLED: &str = "/usr/lib/python3/dist-packages";
/// pytest's dependencies, each with its module. Between them they cover its recent versions.
const PYTEST_NEEDS: [(&str, &str); 5] = [
    ("attrs", "attr"),
    ("iniconfig", "iniconfig"),
    ("packaging", "packaging"),
    ("pluggy", "pluggy"),
    ("pygments", "pygments"),
];

impl Packages {
    /// Publishes version 1.0 of a wheel.
    pub fn publish_wheel(&self, name: &str, files: &[(&str, &str)]) {
        self.put_wheel(name, "", Archive::new("", files));
    }

    /// Publishes pytest and what it depends on, each as version 1.0, from Debian's packages.
    pub fn publish_pytest(&self) {
        let wheel = |modules: &[&str], files: &[(&str, &str)]| {
            let archive = Archive::new("", files);
            for module in modules {
                let source = Path::new(INSTALLED).join(module);
                assert!(source.exists(), "{module} is missing (try `scripts/setup --slow-tests`)");
                archive.copy(&source, module);
            }
            archive
        };
        for (name, module) in PYTEST_NEEDS {
            self.put_wheel(name, "", wheel(&[module], &[]));
        }
        let needs = PYTEST_NEEDS.map(|(name, _)| format!("Requires-Dist: {name}\n")).concat();
        let files = [
            (
                "pytest-1.0.dist-info/entry_points.txt",
                "[console_scripts]\npytest=pytest:console_main",
            ),
            // pytest's own stand-in for a library that it once needed.
            ("py.py", "from _pytest._py import error, path\n"),
        ];
        self.put_wheel("pytest", &needs, wheel(&["pytest", "_pytest"], &files));
    }

    fn put_wheel(&self, name: &str, needs: &str, archive: Archive) {
        for (file, content) in [
            ("METADATA", &*format!("Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n{needs}")),
            ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
            ("RECORD", ""),
        ] {
            let destination = archive.prepare_path(format!("{name}-1.0.dist-info/{file}"));
            fs::write(destination, content).expect("describe the wheel");
        }
        let file = format!("{name}-1.0-py3-none-any.whl");
        let index = format!("<!DOCTYPE html><a href=\"{file}\">{file}</a>");
        self.put_index(&format!("/python/{name}/"), "text/html", index);
        self.put_package(&format!("/python/{name}/{file}"), archive.zip());
    }
}
