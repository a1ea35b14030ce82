//! Templates, expressions and lists give the right names.

use lock_core::distributed_lock;

use crate::world::{Seen, assert_locks, on_redis, taken};

struct Request {
    user: User,
    span: (u8, u8),
    r#type: &'static str,
}

struct User {
    id: u32,
    name: String,
}

fn request() -> Request {
    let name = "ann".to_owned();
    Request {
        user: User { id: 7, name },
        span: (1, 2),
        r#type: "gift",
    }
}

#[tokio::test]
async fn a_template_reads_arguments_fields_and_formats() {
    #[distributed_lock(key = "{req.user.id}:{req.span.1}:{req.type}:{ref:04}:{ref:#x}:{tag:?}")]
    async fn locked(req: &Request, r#ref: u32, tag: Option<u8>) -> Seen {
        Ok(taken())
    }

    let name = "7:2:gift:0026:0x1a:Some(3)";
    on_redis(assert_locks(locked(&request(), 26, Some(3)), &[name])).await;
}

#[tokio::test]
async fn doubled_braces_are_literal_and_braces_in_values_stay_text() {
    #[distributed_lock(key = "{{cart:{owner}}}:库")]
    async fn locked(owner: &str) -> Seen {
        Ok(taken())
    }

    on_redis(assert_locks(locked("{owner}"), &["{cart:{owner}}:库"])).await;
}

#[tokio::test]
async fn a_key_can_be_any_displayable_expression() {
    const NAME: &str = "constant";

    #[distributed_lock(key = NAME)]
    async fn constant() -> Seen {
        Ok(taken())
    }

    #[distributed_lock(key = format!("shard:{}", id % 4))]
    async fn computed(id: u32) -> Seen {
        Ok(taken())
    }

    #[distributed_lock(key = lookup.await + 1)]
    async fn awaited(lookup: impl Future<Output = u32>) -> Seen {
        Ok(taken())
    }

    on_redis(async {
        assert_locks(constant(), &["constant"]).await;
        assert_locks(computed(7), &["shard:3"]).await;
        assert_locks(awaited(async { 41 }), &["42"]).await;
    })
    .await;
}

#[tokio::test]
async fn the_body_can_consume_what_the_key_was_made_from() {
    #[distributed_lock(key = request.user.name)]
    async fn locked(request: Request) -> Seen {
        drop(request);
        Ok(taken())
    }

    on_redis(assert_locks(locked(request()), &["ann"])).await;
}

#[tokio::test]
async fn a_key_expression_can_consume_or_change_an_argument() {
    #[distributed_lock(key = name.into_boxed_str())]
    async fn consuming(name: String) -> Seen {
        let name = taken();
        Ok(name)
    }

    #[distributed_lock(key = ids.next().unwrap())]
    async fn changing(mut ids: std::ops::Range<u32>) -> Seen {
        assert_eq!(ids.next(), Some(6));
        Ok(taken())
    }

    on_redis(async {
        assert_locks(consuming("moved".to_owned()), &["moved"]).await;
        assert_locks(changing(5..9), &["5"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_list_takes_every_template_and_expression() {
    #[distributed_lock(keys = ["account:{from}", "account:{to}", from + to], bind = held)]
    async fn transfer(from: u32, to: u32) -> Seen {
        assert_eq!(held.key(), format!("account:{from}"));
        assert!(held.token_for(&format!("account:{to}")).is_some());
        Ok(taken())
    }

    on_redis(async {
        assert_locks(transfer(2, 1), &["3", "account:1", "account:2"]).await;
        assert_locks(transfer(2, 2), &["4", "account:2"]).await;
    })
    .await;
}

#[tokio::test]
async fn a_slice_or_vec_of_templates_is_a_list_too() {
    #[distributed_lock(keys = &["a:{id}", "b:{id}"])]
    async fn slice(id: u32) -> Seen {
        Ok(taken())
    }

    #[distributed_lock(keys = vec!["a:{id}", "b:{id}"])]
    async fn vector(id: u32) -> Seen {
        Ok(taken())
    }

    on_redis(async {
        assert_locks(slice(1), &["a:1", "b:1"]).await;
        assert_locks(vector(2), &["a:2", "b:2"]).await;
    })
    .await;
}

#[tokio::test]
async fn keys_can_come_from_an_iterator() {
    #[distributed_lock(keys = skus.iter().map(|sku| format!("stock:{sku}")))]
    async fn mapped(skus: Vec<u32>) -> Seen {
        drop(skus);
        Ok(taken())
    }

    #[distributed_lock(keys = names)]
    async fn borrowed(names: &[&str]) -> Seen {
        assert_eq!(names.len(), 2);
        Ok(taken())
    }

    on_redis(async {
        assert_locks(mapped(vec![2, 1]), &["stock:1", "stock:2"]).await;
        assert_locks(borrowed(&["x", "y"]), &["x", "y"]).await;
    })
    .await;
}

#[tokio::test]
async fn text_that_only_resembles_another_librarys_placeholder_is_kept() {
    const LITERAL: &str = "#id";

    #[distributed_lock(keys = ["#id={id}", "#idle", "${id}", "{{id}}:{id}", LITERAL])]
    async fn resembling(id: u32) -> Seen {
        Ok(taken())
    }

    let names = ["#id", "#id=7", "#idle", "$7", "{id}:7"];
    on_redis(assert_locks(resembling(7), &names)).await;
}
