//! The API of transactions.

use std::sync::Arc;

use stamplog_proto::v1;
use stamplog_proto::v1::transactions_server::Transactions;
use tonic::{Request, Response, Status};

use super::Gate;

pub(super) struct Service(pub(super) Arc<Gate>);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Transactions for Service {
    async fn open_producer(
        &self,
        request: Request<v1::OpenProducerRequest>,
    ) -> Answer<v1::OpenProducerResponse> {
        let transaction = self.0.broker()?.open_producer(request.into_inner()).await?;
        Ok(Response::new(v1::OpenProducerResponse { transaction: Some(transaction) }))
    }

    async fn end_transaction(
        &self,
        request: Request<v1::EndTransactionRequest>,
    ) -> Answer<v1::EndTransactionResponse> {
        Ok(Response::new(self.0.broker()?.end_transaction(request.into_inner()).await?))
    }

    async fn close_producer(
        &self,
        request: Request<v1::CloseProducerRequest>,
    ) -> Answer<v1::CloseProducerResponse> {
        self.0.broker()?.close_producer(request.into_inner().transaction).await?;
        Ok(Response::new(v1::CloseProducerResponse {}))
    }

    async fn list_transactions(
        &self,
        request: Request<v1::ListTransactionsRequest>,
    ) -> Answer<v1::ListTransactionsResponse> {
        let transactions = self.0.broker()?.list_transactions(&request.get_ref().stream).await?;
        Ok(Response::new(v1::ListTransactionsResponse { transactions }))
    }
}
