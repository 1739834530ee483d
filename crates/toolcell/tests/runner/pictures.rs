use toolcell::{Functions, Media, Reply, Runtime, Tool};

use crate::support::*;

fn size(image: &Media) -> (usize, usize) {
    let size = imagesize::blob_size(&image.data).unwrap();
    (size.width, size.height)
}

/// Returns what `look` prints of the one image that the code shows, which it gets as `shown`.
async fn inspect(session: &Session, code: &str, look: &str) -> String {
    let result = session.run(code).await;
    let [image] = &result.images[..] else { panic!("{code}\n{}", result.stderr) };
    session.runner.workspace().write("shown", &image.data).unwrap();
    session.ok(&format!("shown = Image.open('shown')\nprint({look}, end='')")).await
}

#[tokio::test]
async fn figures_and_pil_images_are_shown_once_and_at_a_size_that_models_take() {
    let session = Session::new();
    let script = "
import matplotlib.pyplot as plt
from PIL import Image
plt.plot([1, 2]); plt.figure(figsize=(60, 2)); plt.plot([2, 1]); plt.show(); plt.show()
figure, axes = plt.subplots(); axes.text(5, 0, 'far outside')
display(figure, axes, Image.new('CMYK', (5000, 50)))
Image.new('1', (3, 2)).show()
Image.new('P', (4, 5)).save('a.png'); display('a.png', 'b.png', [1])";
    let result = session.run(script).await;
    assert_eq!((&*result.stdout, &*result.stderr), ("b.png\n[1]\n", ""));
    let sizes: Vec<_> = result.images.iter().map(size).collect();
    assert_eq!(sizes[4..], [(2000, 20), (3, 2), (4, 5)]);
    assert!((1000..2000).contains(&sizes[1].0) && sizes[2].0 == 2000, "{sizes:?}");
    assert!(session.run("1").await.images.is_empty());
}

#[tokio::test]
async fn files_and_bytes_are_scaled_down_to_the_sides_and_bytes_that_models_take() {
    let session = Session::new();
    session.ok("import os, pathlib\nfrom PIL import Image").await;
    for ending in ["png", "jpg", "gif", "webp", "tiff", "bmp"] {
        let save = format!("Image.new('RGB', (300, 3000)).save(path := 'tall.{ending}')");
        for thing in ["path", "pathlib.Path(path).read_bytes()"] {
            let shown = inspect(&session, &format!("{save}; display({thing})"), "shown.size").await;
            assert_eq!(shown, "(200, 2000)", "{ending}");
        }
    }
    let noise = "Image.frombytes('RGB', (2000, 2000), os.urandom(12_000_000)).save('a.png'); display('a.png')";
    let look = "shown.size, os.path.getsize('shown') <= 3_750_000";
    assert_eq!(inspect(&session, noise, look).await, "(2000, 2000) True");
}

#[tokio::test]
async fn an_image_is_shown_upright_and_with_its_true_tones() {
    let session = Session::new();
    session.ok("import numpy\nfrom PIL import Image").await;
    for (values, kind, tones) in [
        ("0, 32896, 65535", "uint16", "[0, 128, 255]"),
        ("0, 257, 514", "uint16", "[0, 1, 2]"),
        ("0, 32896, 65535", "int32", "[0, 128, 255]"),
        ("0, .2, 1", "float32", "[0, 51, 255]"),
        ("numpy.nan, .3, 1.5", "float32", "[0, 51, 255]"),
        ("0, 60, 300", "int32", "[0, 51, 255]"),
        ("-50, -30, 50", "float32", "[0, 51, 255]"),
    ] {
        let make = format!("image = Image.fromarray(numpy.array([[{values}]], '{kind}'))");
        let file = if kind == "uint16" { "a.png" } else { "a.tif" };
        for show in ["display(image)".into(), format!("image.save('{file}'); display('{file}')")] {
            let shown =
                inspect(&session, &format!("{make}; {show}"), "list(shown.tobytes())").await;
            assert_eq!(shown, tones, "{kind}: {show}");
        }
    }
    let clear = "display(Image.new('RGBA', (1, 1), (0, 0, 0, 0)))";
    assert_eq!(inspect(&session, clear, "shown.getpixel((0, 0))").await, "(255, 255, 255)");

    // The camera stored it lying on its left side, so its white left half is the top.
    let photo = "photo = Image.new('L', (64, 32)); photo.paste(255, (0, 0, 32, 32))
exif = Image.Exif(); exif[0x112] = 6; photo.save('photo.jpg', exif=exif)";
    session.ok(photo).await;
    for show in ["display('photo.jpg')", "display(Image.open('photo.jpg'))"] {
        let look =
            "shown.size, shown.getpixel((9, 9)), shown.getpixel((9, 55)), dict(shown.getexif())";
        assert_eq!(inspect(&session, show, look).await, "(32, 64) 255 0 {}");
    }
}

#[tokio::test]
async fn a_tools_image_that_fits_is_shown_as_it_came_even_if_the_script_is_aborted() {
    const DATA: &[u8] = b"GIF89a\x01\0\x01\0\0\0\0,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;";
    let tools = Functions::new().with(Tool::new("shot"), |_| async {
        let media = vec![Media { mime_type: "image/gif".into(), data: DATA.to_vec() }];
        Ok(Reply { media, ..Reply::default() })
    });
    let session = Session::on(&Runtime::new(settings()), tools);
    let result = session.abort_after("r = await shot(); display(r); display(r.images[0])").await;
    let shown: Vec<_> =
        result.images.iter().map(|image| (&*image.mime_type, &*image.data)).collect();
    assert_eq!(shown, [("image/gif", DATA); 2]);
    assert_eq!(
        serde_json::json!(result)["images"][0]["data"],
        "R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs="
    );
}

#[tokio::test]
async fn too_many_damaged_or_unknown_images_raise() {
    let session = Session::new();
    let result = session.run(&format!("for _ in range(21): display({GIF})")).await;
    assert_eq!(result.images.len(), 20);
    assert_contains(&result.stderr, "ValueError: a script can show 20 images");
    let result = session.run(&format!("for _ in range(4): display({GIF}.ljust(3_750_000))")).await;
    assert_eq!(result.images.len(), 3);
    assert_contains(&result.stderr, "bytes together");
    let half = "import PIL.Image; PIL.Image.effect_noise((99, 99), 50).save('a.png')
display(open('a.png', 'rb').read(3000))";
    assert_contains(&session.raises(half).await, "cut short");
    assert_contains(&session.raises("display(b'<svg/>')").await, "no image that can be shown");
}

#[tokio::test]
async fn without_pillow_an_image_that_does_not_fit_is_left_out_with_a_note() {
    let session = Session::new();
    let setup = "import random, sys, PIL.Image
for ending in 'png', 'jpg', 'gif', 'webp':
    for side in 2000, 2001: PIL.Image.new('RGB', (2, side)).save(f'{side}.{ending}')
    # The comment holds what ends a GIF and a JPEG, as pixels and thumbnails can.
    noise = PIL.Image.frombytes('L', (99, 99), random.Random(1).randbytes(99 * 99))
    noise.save(f'noise.{ending}', comment=b';\\xff\\xd9')
sys.modules['PIL'] = None";
    session.ok(setup).await;
    for ending in ["png", "jpg", "gif", "webp"] {
        let half = session.run(&format!("display(open('noise.{ending}', 'rb').read(900))")).await;
        assert!(half.images.is_empty());
        assert_contains(&half.stderr, "cut short");
        let result = session.run(&format!("display('2000.{ending}', '2001.{ending}')")).await;
        assert_eq!(Vec::from_iter(result.images.iter().map(size)), [(2, 2000)]);
        assert_contains(&result.stderr, "An image was not shown: it is 2 by 2001 pixels");
    }
    let result = session.run("display(open('2000.png', 'rb').read(40), b'<svg/>')").await;
    assert!(result.images.is_empty());
    assert_contains(&result.stderr, "cut short");
    assert_contains(&result.stderr, "not a PNG");
    let large = format!("display({GIF}.ljust(3_750_001))");
    assert_contains(&session.raises(&large).await, "over the limit");
}
